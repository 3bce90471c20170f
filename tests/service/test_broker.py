"""The contract that both brokers keep."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from clipshift.service.broker import Lane, LocalBroker, RedisBroker
from tests.support.servers import eventually


@pytest.fixture(params=["local", "redis"])
def broker(request):
    local = request.param == "local"
    made = LocalBroker() if local else RedisBroker(request.getfixturevalue("redis_server").url)
    with closing(made):
        yield made


def test_jobs_come_in_order_and_replies_find_their_callers(broker):
    futures = [broker.submit(Lane.IMAGES, b"%d" % n) for n in range(150)]
    deliveries = [broker.take(Lane.IMAGES, "w", 1) for _ in futures]
    assert [delivery.body for delivery in deliveries] == [b"%d" % n for n in range(150)]
    assert broker.depth(Lane.IMAGES) == 150
    for delivery in reversed(deliveries):
        broker.reply(delivery, delivery.body + b"!")
    assert [future.result(10) for future in futures] == [b"%d!" % n for n in range(150)]
    assert broker.depth(Lane.IMAGES) == 0


def test_lanes_are_separate(broker):
    broker.submit(Lane.CONTROL, b"job")
    assert broker.take(Lane.IMAGES, "w", 0.05) is None
    assert broker.take(Lane.CONTROL, "w", 0).body == b"job"


def test_a_withdrawn_job_is_not_delivered(broker):
    broker.submit(Lane.IMAGES, b"job").cancel()
    eventually(lambda: broker.depth(Lane.IMAGES) == 0)
    assert broker.take(Lane.IMAGES, "w", 0) is None


def test_a_reply_to_a_caller_that_has_gone_does_no_harm(broker):
    future = broker.submit(Lane.IMAGES, b"job")
    delivery = broker.take(Lane.IMAGES, "w", 1)
    future.cancel()
    broker.reply(delivery, b"late")
    assert broker.depth(Lane.IMAGES) == 0


def test_a_worker_is_listed_until_it_retires(broker):
    broker.announce("w", b"info")
    assert broker.workers() == {"w": b"info"}
    broker.retire("w")
    eventually(lambda: not broker.workers(), 20)


def test_pixels_are_bounded_in_bytes_and_dropped_by_prefix(broker):
    keys = ["a/1", "a/2", "ab/3", "b/4"]
    for key in [*keys, "b/4"]:
        broker.keep_pixels({key: b"x" * 10}, budget=35)
    assert list(broker.pixels(keys)) == ["a/2", "ab/3", "b/4"]
    broker.drop_pixels("a/")
    broker.keep_pixels({"c/5": b"x" * 10}, budget=35)
    assert list(broker.pixels([*keys, "c/5"])) == ["ab/3", "b/4", "c/5"]


@pytest.mark.parametrize("holder_is_alive", [True, False])
def test_only_a_dead_workers_job_is_taken_over(redis_server, holder_is_alive):
    with (
        closing(RedisBroker(redis_server.url)) as one,
        closing(RedisBroker(redis_server.url)) as two,
    ):
        one.submit(Lane.IMAGES, b"job")
        one.take(Lane.IMAGES, "first", 1)
        if holder_is_alive:
            one.announce("first", b"")
        taken = two.take(Lane.IMAGES, "second", 0.05)
        assert (taken and taken.attempt) == (None if holder_is_alive else 2)


def test_threads_of_one_worker_never_get_the_same_job(broker, monkeypatch):
    monkeypatch.setattr("clipshift.service.broker.redis.RECLAIM_INTERVAL", 0)
    futures, taken = [broker.submit(Lane.IMAGES, b"%d" % n) for n in range(100)], []

    def work(_):
        while not all(future.done() for future in futures):
            if delivery := broker.take(Lane.IMAGES, "w", 0.05):
                taken.append(int(delivery.body))
                broker.reply(delivery, b"done")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sorted(taken) == list(range(100))


def test_idling_for_longer_than_the_socket_timeout_breaks_nothing(redis_server, monkeypatch):
    monkeypatch.setattr("clipshift.service.redis_client.SOCKET_TIMEOUT", 3)
    with closing(RedisBroker(redis_server.url)) as broker:
        future = broker.submit(Lane.CONTROL, b"job")
        assert [broker.take(Lane.IMAGES, "w", 0.5) for _ in range(7)] == [None] * 7
        broker.reply(broker.take(Lane.CONTROL, "w", 1), b"done")
        assert future.result(10) == b"done"
