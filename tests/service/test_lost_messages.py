"""A message between a worker and the queue goes missing. The request is still answered, once."""

import functools
import itertools

import pytest
import redis

from tests.support.cluster import metric
from tests.support.photos import noise


def lose_jobs():
    """Redis hands over each job, and the connection breaks before it arrives."""
    read = redis.Redis.xreadgroup

    def lossy(*arguments):
        if read(*arguments):
            raise redis.ConnectionError("lost")

    redis.Redis.xreadgroup = lossy


def fail_while_gathering():
    read = redis.Redis.xreadgroup

    def failing(client, group, worker, streams, count, block=None):
        if "clipshift:jobs:images" in streams and not block:
            raise redis.ConnectionError("lost")
        return read(client, group, worker, streams, count, block)

    redis.Redis.xreadgroup = failing


def lose_replies(once_delivered):
    """Every reply fails the first time."""
    evaluate, sends = redis.Redis.eval, itertools.count()

    def lossy(client, script, *arguments):
        if "RPUSH" not in script or next(sends) % 2:
            return evaluate(client, script, *arguments)
        if once_delivered:
            evaluate(client, script, *arguments)
        raise redis.ConnectionError("lost")

    redis.Redis.eval = lossy


FAULTS = {
    "job": lose_jobs,
    "gathering": fail_while_gathering,
    "reply": functools.partial(lose_replies, once_delivered=False),
    "confirmation": functools.partial(lose_replies, once_delivered=True),
}


@pytest.mark.parametrize("lost", FAULTS)
def test_nothing_is_stranded_or_done_twice(cluster, lost):
    worker = cluster.start("worker", prepare=FAULTS[lost])
    api = cluster.start("api", request_timeout=60).client.wait_until_ready()
    assert api.classify(api.new_task(method="zero_shot"), [noise(0)])["results"][0]["label"]
    assert metric(worker.client, "clipshift_worker_jobs_total") == 2
