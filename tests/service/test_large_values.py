"""Whatever can be downloaded can be imported. Each limit is scaled down alike."""

from contextlib import closing

import pytest

from clipshift.service import limits, redis_pieces
from clipshift.service.broker import Lane, RedisBroker
from clipshift.service.store import RedisStore, Shelf
from tests.support.cluster import Cluster
from tests.support.photos import noise
from tests.support.servers import eventually


def scale_down():
    limits.REQUEST_BYTES, redis_pieces.PIECE_BYTES = limits.MB // 2, limits.MB // 4


@pytest.fixture
def lists(redis_server, monkeypatch):
    monkeypatch.setattr(redis_pieces, "PIECE_BYTES", 4)
    return lambda: redis_server.client.keys("clipshift:pieces:*")


@pytest.mark.parametrize("redis", [True, False])
def test_a_snapshot_larger_than_any_body_of_images_or_redis_value(tmp_path, redis):
    with Cluster(tmp_path, redis) as cluster:
        for server in (cluster.queue, cluster.store) if redis else ():
            server.client.config_set("proto-max-bulk-len", "1mb")
            server.client.config_set("client-query-buffer-limit", "1mb")
        client = cluster.start("serve", prepare=scale_down, max_pending_mb=1).client
        classes = [f"class {number}" for number in range(600)]
        source, copy = (
            client.wait_until_ready().new_task(classes, method="zero_shot") for _ in "ab"
        )
        data = client.snapshot(source, "s")
        assert len(data) > limits.MB
        client.ok("PUT", f"/tasks/{copy}/snapshots/s", content=data)
        assert client.get(f"/tasks/{copy}/snapshots/s").content == data
        client.ok("POST", f"/tasks/{copy}/snapshots/s/restore")
        assert client.tops(copy, [noise(0)]) == client.tops(source, [noise(0)])


def test_a_stored_values_pieces_last_exactly_as_long_as_it_does(redis_server, lists):
    with closing(RedisStore(redis_server.url)) as store:
        store.commit(
            "t", None, b"1", {Shelf.DOCUMENTS: {"a": b"first value", "b": b"second value"}}
        )
        assert [redis_server.client.ttl(name) for name in lists()] == [-1, -1]
        store.commit("t", b"1", b"2", {Shelf.DOCUMENTS: {"a": b"A", "b": b"third value"}})
        assert store.read("t", Shelf.DOCUMENTS) == {"a": b"A", "b": b"third value"}
        assert len(lists()) == 1
        store.commit("t", b"2", None, {})
    assert redis_server.client.keys() == [b"clipshift:format"]


def test_a_conflict_uploads_nothing_again(redis_server, lists):
    with closing(RedisStore(redis_server.url)) as store:
        writes = {Shelf.SNAPSHOTS: {"s": b"a large value"}}
        assert not store.commit("t", b"stale", b"1", writes)
        uploaded = lists()
        assert store.commit("t", None, b"1", writes)
        assert lists() == uploaded


def test_a_jobs_pieces_go_when_it_is_answered_or_withdrawn(redis_server, lists):
    with closing(RedisBroker(redis_server.url)) as broker:
        broker.submit(Lane.IMAGES, b"withdrawn").cancel()
        future = broker.submit(Lane.CONTROL, b"a large job")
        delivery = broker.take(Lane.CONTROL, "w", 1)
        broker.reply(delivery, delivery.body)
        assert future.result(30) == b"a large job"
        eventually(lambda: not lists(), 30)
