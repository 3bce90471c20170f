"""APIs and workers as real processes around a stand-in model, and a load to put on them."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import threading
from collections import Counter

import httpx

from tests.support.photos import noise
from tests.support.servers import Client, RedisServer, eventually, free_port

# Forked from a process that has imported torch already, each starts in well under a second.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["benchmarks.stand_in", "clipshift.service.cli.processes", __name__])

POISON = (255, 0, 255)  # an image of this colour kills the worker that encodes it


def holds_poison(pixels):
    return any(image[0].tolist() == [list(POISON)] * len(image[0]) for image in pixels)


def metric(client, name):
    lines = client.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


def _die_of_poison(pixels):
    if holds_poison(pixels):
        os.kill(os.getpid(), signal.SIGKILL)


def _run(arguments, variables, seconds_per_image, prepare, log):
    import torch

    from benchmarks import stand_in

    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.environ.update(variables)
    torch.set_num_threads(1)
    hook = (prepare() if prepare else None) or _die_of_poison
    stand_in.run_clipshift(arguments, stand_in.backbone(seconds_per_image, hook))


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, redis=True):
        super().__init__()
        self.folder, self.log = folder, folder / "log"
        self.variables = {"CLIPSHIFT_DATA_DIR": str(folder / "data")}
        if redis:
            self.queue = self.enter_context(RedisServer(folder / "queue"))
            self.store = self.enter_context(RedisServer(folder / "store", durable=True))
            self.variables |= {
                "CLIPSHIFT_REDIS_URL": self.queue.url,
                "CLIPSHIFT_STORE_URL": self.store.url,
            }

    def start(self, command, port=None, seconds_per_image=0.002, prepare=None, **settings):
        """A process with a `client`. `prepare` runs in it first, and may return an image hook."""
        port = port or free_port()
        settings |= {"metrics_port" if command == "worker" else "port": port}
        variables = self.variables | {f"CLIPSHIFT_{k.upper()}": str(v) for k, v in settings.items()}
        arguments = ([command], variables, seconds_per_image, prepare, self.log)
        process = _forks.Process(target=_run, args=arguments)
        process.start()
        self.callback(process.join)
        self.callback(process.kill)
        process.port = port
        process.client = self.enter_context(Client(f"http://127.0.0.1:{port}"))
        eventually(lambda: process.client.get("/healthz"))
        return process


class Load(contextlib.AbstractContextManager):
    """Callers that classify, label and snapshot, and retry what may be retried.

    Leaving it checks the promises: only clear and retryable errors, versions that never fall,
    nothing acknowledged lost and nothing counted twice.
    """

    def __init__(self, *clients):
        self.clients, self.task = clients, clients[0].new_task(method="swapprompt")
        self.statuses, self.answered, self.falls = Counter(), 0, 0
        self.images, self.examples, self.snapshots = set(), set(), set()
        self._seeds, self._stop = itertools.count(), threading.Event()
        self._threads = [threading.Thread(target=self._call, daemon=True) for _ in range(3)]
        for thread in self._threads:
            thread.start()
        self.wait_for_answers()

    def wait_for_answers(self, count=4):
        target = self.answered + count
        eventually(lambda: self.answered >= target, 90)

    def _persist(self, request):
        clients = itertools.cycle(self.clients)
        while True:
            with contextlib.suppress(httpx.TransportError):
                response = request(next(clients))
                self.statuses[response.status_code] += 1
                if "retry-after" not in response.headers:
                    return response
            threading.Event().wait(0.1)

    def _call(self):
        newest, path = 0, f"/tasks/{self.task}"
        while not self._stop.wait(0.3):
            seed = next(self._seeds)
            images = [noise(f"{seed}.{n}", (16, 16)) for n in range(4)]
            reply = self._persist(lambda c, images=images: c.post_images(self.task, images)).json()
            self.falls += reply["version"] < newest
            newest, first = reply["version"], reply["results"][0]["image_id"]
            self.images |= {result["image_id"] for result in reply["results"]}
            self.answered += 1
            if seed % 3 == 0:
                body = {"image_id": first, "label": "cat"}
                self._persist(lambda c, body=body: c.post(f"{path}/feedback", json=body))
                self.examples.add(first)
            if seed % 5 == 0 and len(self.snapshots) < 20:
                body = {"name": f"s{seed}"}
                self._persist(lambda c, body=body: c.post(f"{path}/snapshots", json=body))
                self.snapshots.add(body["name"])

    def __exit__(self, failure, *_):
        if not failure:
            self.wait_for_answers()
        self._stop.set()
        if failure:
            return
        for thread in self._threads:
            thread.join()
        client, path = self.clients[-1], f"/tasks/{self.task}"
        # 409: a snapshot was taken but its reply was lost, so the retry found the name in use.
        assert set(self.statuses) <= {200, 201, 409, 429, 503, 504}
        assert not self.falls
        status = self._persist(lambda _: client.post(f"{path}/adapt")).json()
        assert status["images_seen"] == len(self.images)
        assert status["buffer"]["size"] + status["examples"] == len(self.images)
        assert (status["pending_images"], status["version"] > 0) == (0, True)
        examples = client.ok("GET", f"{path}/examples")["examples"]
        assert {example["image_id"] for example in examples} == self.examples
        snapshots = client.ok("GET", f"{path}/snapshots")["snapshots"]
        assert {snapshot["name"] for snapshot in snapshots} == self.snapshots
