"""Real processes, failing under load. `Load` checks the promises; `make faults` repeats this."""

import functools
import json
import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import torch
from PIL import Image

from clipshift.service.broker import presence
from clipshift.service.store import Document, RedisStore, Shelf
from tests.support.cluster import POISON, Cluster, Load, holds_poison, metric
from tests.support.photos import encoded, noise
from tests.support.servers import error_of, eventually


def signal_when_publishing(number, once_committed):
    """Makes a worker signal itself at its first update that publishes a version."""
    commit = RedisStore.commit

    def interrupted(store, task, expected, record, writes):
        if Document.STATE not in writes.get(Shelf.DOCUMENTS, ()) or Shelf.INBOX not in writes:
            return commit(store, task, expected, record, writes)
        RedisStore.commit = commit
        if once_committed:
            commit(store, task, expected, record, writes)
        signal.raise_signal(number)  # not os.kill, after which this thread may still run on
        return commit(store, task, expected, record, writes)

    RedisStore.commit = interrupted


def test_two_apis_and_two_workers_agree_on_one_task(cluster):
    workers = [cluster.start("worker") for _ in range(2)]
    apis = [cluster.start("api").client.wait_until_ready(2) for _ in range(2)]
    with Load(*apis) as load:
        eventually(lambda: all(metric(w.client, "clipshift_batch_size_count") for w in workers))
    version = apis[0].adapt(load.task)["version"]
    replies = [api.classify(load.task, [noise(0)], adapt="off") for api in apis * 4]
    assert replies == [replies[0] | {"version": version}] * 8


@pytest.mark.parametrize("once_committed", [False, True])
def test_a_worker_is_killed_as_it_publishes(cluster, once_committed):
    prepare = functools.partial(signal_when_publishing, signal.SIGKILL, once_committed)
    api = cluster.start("api").client
    first = cluster.start("worker")
    with Load(api.wait_until_ready()):
        victim = cluster.start("worker", prepare=prepare)
        first.terminate()
        victim.join(90)
        assert victim.exitcode == -signal.SIGKILL
        cluster.start("worker")


def pause_when_publishing():
    presence.SILENCE_WHILE_CONNECTED = presence.SILENCE
    signal_when_publishing(signal.SIGSTOP, once_committed=False)


def test_a_paused_worker_wakes_after_losing_its_lease(cluster):
    api, first = cluster.start("api").client, cluster.start("worker")
    with Load(api.wait_until_ready()) as load:
        sleeper = cluster.start("worker", prepare=pause_when_publishing)
        first.terminate()
        eventually(lambda: api.get("/readyz").status_code == 503)
        stale = api.task(load.task)["version"]
        cluster.start("worker")
        eventually(lambda: api.task(load.task)["version"] > stale + 1)
        os.kill(sleeper.pid, signal.SIGCONT)
        interrupted = 'clipshift_learner_updates_total{outcome="interrupted"}'
        assert eventually(lambda: metric(sleeper.client, interrupted))


def test_an_api_is_killed(cluster):
    cluster.start("worker")
    victim, other = cluster.start("api"), cluster.start("api")
    with Load(victim.client.wait_until_ready(), other.client):
        victim.kill()


@pytest.mark.parametrize("server", ["queue", "store"])
def test_redis_restarts_and_fills_up(cluster, server):
    cluster.start("worker")
    api, redis = cluster.start("api").client.wait_until_ready(), getattr(cluster, server)
    with Load(api) as load:
        redis.kill()
        eventually(lambda: load.statuses[503] and api.get("/readyz").status_code == 503)
        assert api.get("/healthz").is_success
        assert f'clipshift_backend_up{{backend="{server}"}} 0' in api.get("/metrics").text
        redis.start()
        load.wait_for_answers()

        refusals = load.statuses[503]
        redis.client.config_set("maxmemory", 1)
        eventually(lambda: load.statuses[503] > refusals + 3)
        redis.client.config_set("maxmemory", 0)


def test_deleting_a_task_frees_even_a_full_redis_of_all_its_data(cluster):
    cluster.start("worker")
    api = cluster.start("api").client.wait_until_ready()
    task = api.new_task(method="swapprompt")
    api.teach(task, [noise(seed) for seed in range(4)])
    api.snapshot(task, "s")
    cluster.store.client.config_set("maxmemory", 1)
    api.ok("DELETE", f"/tasks/{task}")
    assert cluster.store.client.keys() == [b"clipshift:format"]
    assert not cluster.queue.client.exists("clipshift:pixels")


def test_serve_is_killed_and_its_disk_fills_up(single):
    server = single.start("serve")
    with Load(server.client.wait_until_ready()) as load:
        server.kill()
        server.join()
        server = single.start("serve", server.port)
        load.wait_for_answers()

        refusals, unlimited = load.statuses[503], resource.RLIM_INFINITY
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1, unlimited))
        eventually(lambda: load.statuses[503] > refusals + 3)
        assert server.client.post_images(load.task, [noise(0)], adapt="off").is_success
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))


def room_for_two_images():
    def hook(pixels):
        if len(pixels) > 2 or holds_poison(pixels):
            raise torch.OutOfMemoryError

    return hook


def test_out_of_memory_splits_the_batch_or_fails_one_request(single):
    client = single.start("serve", prepare=room_for_two_images).client.wait_until_ready()
    with Load(client) as load:
        never_fits = encoded(Image.new("RGB", (8, 8), POISON), "PNG")
        assert error_of(client.post_images(load.task, [never_fits])) == (503, "unavailable")
    assert 503 not in load.statuses


def break_for_good():
    broken = []

    def hook(pixels):
        if broken or holds_poison(pixels):
            broken.append(True)
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    return hook


def hang():
    from clipshift.service.worker import loop

    def hook(pixels):
        if holds_poison(pixels):
            time.sleep(600)

    loop.PATIENCE, loop.PATIENCE_PER_IMAGE = 5, 0
    return hook


@pytest.mark.parametrize("fault", [break_for_good, hang])
def test_a_worker_whose_device_breaks_or_hangs_exits_and_another_answers(cluster, fault):
    api, worker = cluster.start("api").client, cluster.start("worker", prepare=fault)
    with Load(api.wait_until_ready()) as load, ThreadPoolExecutor() as pool:
        poison = encoded(Image.new("RGB", (8, 8), POISON), "PNG")
        reply = pool.submit(api.post_images, load.task, [poison])
        worker.join(90)
        assert (worker.exitcode, reply.result().status_code) == (1, 503)
        cluster.start("worker")


def test_a_worker_that_was_suspended_has_not_hung(cluster):
    api, worker = cluster.start("api").client, cluster.start("worker", prepare=hang)
    task = api.wait_until_ready().new_task()
    os.kill(worker.pid, signal.SIGSTOP)
    time.sleep(6)  # longer than its patience
    os.kill(worker.pid, signal.SIGCONT)
    worker.join(1)
    assert worker.is_alive()
    assert eventually(lambda: api.post_images(task, [noise(0)]).is_success)


def test_a_request_that_kills_workers_stops_after_two(cluster):
    workers = [cluster.start("worker") for _ in range(3)]
    api = cluster.start("api").client.wait_until_ready(3)
    with Load(api) as load:
        poison = encoded(Image.new("RGB", (8, 8), POISON), "PNG")
        assert error_of(api.post_images(load.task, [poison])) == (503, "worker_crashed")
    assert sum(worker.is_alive() for worker in workers) == 1


@pytest.mark.parametrize("stopped", ["serve", "api", "worker"])
def test_sigterm_drains(tmp_path, stopped):
    with Cluster(tmp_path, redis=stopped != "serve") as cluster, ThreadPoolExecutor() as pool:
        commands = ["serve"] if stopped == "serve" else ["worker", "api"]
        processes = {name: cluster.start(name, seconds_per_image=1) for name in commands}
        worker, api = processes[commands[0]].client, processes[commands[-1]].client
        task = api.wait_until_ready().new_task()
        reply = pool.submit(api.classify, task, [noise(0), noise(1)])
        eventually(lambda: metric(worker, "clipshift_batch_size_count"))
        processes[stopped].terminate()
        processes[stopped].join(90)
        assert (len(reply.result()["results"]), processes[stopped].exitcode) == (2, 0)
    lines = [json.loads(line) for line in cluster.log.read_text().splitlines()]
    assert any(line.get("path") == "/classify" and line["request_id"] for line in lines)


def test_overload_is_refused_while_other_tasks_and_probes_are_served(single):
    server = single.start("serve", seconds_per_image=0.03, max_pending_images=96, batch_size=4)
    client = server.client.wait_until_ready()
    busy, quiet = (client.new_task(method="zero_shot") for _ in range(2))
    batches = [[noise(f"{batch}.{n}", (8, 8)) for n in range(4)] for batch in range(30)]
    with ThreadPoolExecutor(30) as pool:
        replies = [pool.submit(client.post_images, busy, batch) for batch in batches]
        eventually(lambda: any(r.done() and r.result().status_code == 429 for r in replies))
        assert client.post_images(quiet, [noise(0)]).is_success
        assert client.get("/readyz").is_success
        assert not all(reply.done() for reply in replies)  # the quiet task went ahead of them
    outcomes = {(r.result().status_code, r.result().headers.get("retry-after")) for r in replies}
    assert outcomes == {(200, None), (429, "1")}


def test_work_is_dropped_when_its_caller_leaves_or_its_deadline_passes(cluster):
    worker = cluster.start("worker", seconds_per_image=1, batch_size=8)
    api = cluster.start("api", request_timeout=3).client.wait_until_ready()
    task = api.new_task(method="zero_shot")
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(api.post_images, task, [noise(seed) for seed in range(5)])
        eventually(lambda: metric(worker.client, "clipshift_batch_size_count"))
        with pytest.raises(httpx.ReadTimeout):
            api.post("/classify", data={"task": task}, files={"images": noise(9)}, timeout=0.3)
        assert error_of(slow.result()) == (504, "timeout")
    eventually(lambda: api.task(task)["images_seen"])
    assert api.post_images(task, [noise(0)]).is_success
    assert metric(worker.client, "clipshift_batch_size_sum") == 5
