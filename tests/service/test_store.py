"""The contract that both stores keep."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from clipshift.service.errors import SetupError
from clipshift.service.store import Records, RedisStore, Shelf, SqliteStore, TaskRecord


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "sqlite":
        made = SqliteStore(tmp_path / "store.sqlite")
    else:
        made = RedisStore(request.getfixturevalue("redis_server").url)
    with closing(made):
        yield made


def test_a_commit_is_whole_or_nothing(store):
    assert store.commit("t", None, b"1", {Shelf.IMAGES: {"a": b"\0A", "b": b"B"}})
    assert not store.commit("t", None, b"2", {Shelf.IMAGES: {"a": None}})
    assert not store.commit("t", b"0", b"2", {Shelf.IMAGES: {"a": None}})
    assert store.commit("t", b"1", b"2", {Shelf.IMAGES: {"b": None}, Shelf.LABELS: {"ü": b"L"}})
    assert store.records() == {"t": b"2"}
    assert store.read("t", Shelf.IMAGES) == {"a": b"\0A"}
    assert store.keys("t", Shelf.LABELS) == ["ü"]


def test_reading_leaves_out_missing_keys(store):
    store.commit("t", None, b"1", {Shelf.IMAGES: {"a": b"A", "b": b"B"}})
    assert store.read("t", Shelf.IMAGES, ["a", *map(str, range(40_000))]) == {"a": b"A"}
    assert store.read("t", Shelf.IMAGES, []) == {}
    assert store.record("other") is None


def test_deleting_takes_every_shelf_and_no_other_task(store):
    for task in ("t", "t.2"):
        store.commit(task, None, b"1", {shelf: {"k": b"v"} for shelf in Shelf})
    assert store.commit("t", b"1", None, {})
    assert [store.read("t", shelf) for shelf in Shelf] == [{}] * len(Shelf)
    assert [store.read("t.2", shelf) for shelf in Shelf] == [{"k": b"v"}] * len(Shelf)
    assert list(store.records()) == ["t.2"]


def test_concurrent_edits_lose_nothing(store):
    def count(record, _):
        record.images_seen += 1

    records = Records(store)
    records.create("t", TaskRecord(model="m", fingerprint="f"), {})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: records.edit("t", count), range(100)))
    assert records.get("t").images_seen == 100


def test_deleted_data_leaves_the_disk(tmp_path):
    with closing(SqliteStore(tmp_path / "store.sqlite")) as store:
        store.commit("t", None, b"1", {Shelf.IMAGES: {"k": b"secret" * 1000}})
        store.commit("t", b"1", None, {})
        assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_store_from_a_later_release_is_refused(tmp_path, redis_server):
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    redis_server.client.set("clipshift:format", 99)
    with pytest.raises(SetupError, match="format 99"):
        SqliteStore(tmp_path / "store.sqlite")
    with pytest.raises(SetupError, match="format 99"):
        RedisStore(redis_server.url)
