"""What `serve` leaves on its disk, and who else may use it."""

import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from clipshift.service.errors import SetupError
from clipshift.service.limits import MB
from clipshift.service.store import Shelf, SqliteStore, sqlite
from tests.support.photos import noise
from tests.support.servers import CLIPSHIFT, environment

SECRET = b"secret" * 200


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


@pytest.fixture
def store(tmp_path):
    with closing(SqliteStore(tmp_path / "store.sqlite")) as store:
        store.commit("t", None, b"1", {Shelf.IMAGES: {"k": SECRET}})
        yield store


def test_a_forgotten_embedding_leaves_the_disk_at_once(single):
    client, folder = single.start("serve").client.wait_until_ready(), single.folder / "data"
    task = client.new_task(method="swapprompt")
    image_id = client.classify(task, [noise(seed) for seed in range(8)])["results"][3]["image_id"]
    client.adapt(task)
    with closing(sqlite3.connect(folder / "store.sqlite")) as db:
        (entry,) = db.execute("SELECT value FROM items WHERE key = ?", [image_id]).fetchone()
    assert entry[-64:] in on_disk(folder)
    client.ok("DELETE", f"/tasks/{task}/images/{image_id}")
    assert entry[-64:] not in on_disk(folder)


@pytest.mark.parametrize("replacement", [None, b"other"])
def test_so_does_any_value_that_is_deleted_or_replaced(store, tmp_path, replacement):
    store.commit("t", b"1", b"2", {Shelf.IMAGES: {"k": replacement}})
    assert b"secret" not in on_disk(tmp_path)


def test_a_backup_delays_that_only_until_the_next_commit(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT_MS", 10)
    store.commit("t", b"1", b"2", {Shelf.IMAGES: {"k": SECRET}})
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as backup:
        backup.executescript("BEGIN; SELECT * FROM items;")
        assert store.commit("t", b"2", b"3", {Shelf.IMAGES: {"k": None}})
    store.commit("t", b"3", b"4", {})
    assert b"secret" not in on_disk(tmp_path)


@pytest.mark.parametrize("made_without_shrinking", [False, True])
def test_the_file_shrinks(tmp_path, made_without_shrinking):
    path = tmp_path / "store.sqlite"
    with closing(SqliteStore(path)) as store:
        store.commit("t", None, b"1", {Shelf.SNAPSHOTS: {"k": bytes(4 * MB)}})
        store.commit("kept", None, b"1", {Shelf.IMAGES: {"k": b"v"}})
    if made_without_shrinking:
        with closing(sqlite3.connect(path)) as db:
            db.executescript("PRAGMA auto_vacuum = NONE; VACUUM;")
    with closing(SqliteStore(path)) as store:
        store.commit("t", b"1", None, {})
        assert len(on_disk(tmp_path)) < MB / 4
        assert store.read("kept", Shelf.IMAGES) == {"k": b"v"}


def test_reading_waits_for_no_commit(store):
    started, finish = threading.Event(), threading.Event()

    class Slow(dict):
        def items(self):
            started.set()
            finish.wait(60)
            return super().items()

    with ThreadPoolExecutor() as pool:
        pool.submit(store.commit, "t", b"1", b"2", Slow())
        started.wait(60)
        assert store.records() == {"t": b"1"}
        finish.set()


def test_a_second_server_is_refused_until_the_first_is_gone(single):
    first, folder = single.start("serve"), single.folder / "data"
    command = [CLIPSHIFT, "serve", "--port", "0", "--data-dir", folder]
    second = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=120)
    assert (second.returncode, "Another clipshift" in second.stderr) == (2, True)
    first.kill()
    first.join()
    single.start("serve").client.wait_until_ready()


def test_so_is_a_second_store_in_one_process(store, tmp_path):
    with pytest.raises(SetupError, match="Another clipshift"):
        SqliteStore(tmp_path / "store.sqlite")
    assert store.commit("t", b"1", b"2", {})
