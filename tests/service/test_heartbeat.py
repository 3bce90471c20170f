"""A worker that is busy is not taken for dead."""

import ctypes
import time

import pytest

from clipshift.service.broker import presence
from clipshift.service.store import Records
from tests.support.cluster import Cluster
from tests.support.photos import noise
from tests.support.servers import eventually

SILENCE = 1.5


def hold_the_interpreter_lock():
    presence.SILENCE = SILENCE
    return lambda pixels: ctypes.PyDLL(None).sleep(round(2 * SILENCE))


@pytest.mark.parametrize("redis", [True, False])
def test_a_worker_that_can_run_no_python_for_a_while(tmp_path, redis):
    with Cluster(tmp_path, redis) as cluster:
        worker = cluster.start("worker" if redis else "serve", prepare=hold_the_interpreter_lock)
        api = (cluster.start("api") if redis else worker).client.wait_until_ready()
        assert api.post_images(api.new_task(method="zero_shot"), [noise(0)]).is_success


def never_hear_from_the_store():
    presence.SILENCE = presence.SILENCE_WHILE_CONNECTED = SILENCE
    Records.all = lambda records: time.sleep(600)


def test_a_worker_that_waits_for_the_store(cluster):
    cluster.start("worker", prepare=never_hear_from_the_store, model="stand-in")
    api = cluster.start("api").client.wait_until_ready()
    time.sleep(2 * SILENCE)
    eventually(lambda: api.get("/readyz").is_success, 20)
