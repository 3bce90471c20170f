"""Real servers on loopback, and a client with a few words for the usual requests."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import httpx
import redis
import uvicorn

from tests.support.photos import CLASSES

CLIPSHIFT = str(Path(sys.executable).with_name("clipshift"))
ROOT = Path(__file__).parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=180, pause=0.05):
    """The first true result of `condition`, which may meet servers that are not up yet."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError, redis.ConnectionError):
            if result := condition():
                return result
        time.sleep(pause)
    raise TimeoutError(f"still false after {seconds} s")


def environment(**variables):
    """The caller's, less any clipshift settings of their own."""
    return {k: v for k, v in os.environ.items() if not k.startswith("CLIPSHIFT_")} | variables


@contextlib.contextmanager
def running(command, variables=None, **options):
    process = subprocess.Popen(
        command, env=environment(**variables or {}), process_group=0, **options
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with any children
        process.wait()


class RedisServer(contextlib.AbstractContextManager):
    def __init__(self, folder, durable=False):
        folder.mkdir(exist_ok=True)
        port = free_port()
        self.address, self.url = ("127.0.0.1", port), f"redis://127.0.0.1:{port}"
        self.client = redis.Redis.from_url(self.url)
        self.command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        self.command += ["--dir", str(folder), "--appendonly", "yes" if durable else "no"]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        eventually(self.client.ping)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __exit__(self, *_):
        self.kill()


class Client(httpx.Client):
    def __init__(self, url, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=url, headers=headers, timeout=300, trust_env=False)
        self.url = url

    def wait_until_ready(self, workers=1):
        eventually(lambda: self.get("/readyz").json().get("workers", 0) >= workers)
        return self

    def ok(self, method, path, **options):
        response = self.request(method, path, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def new_task(self, classes=CLASSES, **fields):
        body = {"id": uuid.uuid4().hex[:8], "classes": classes} | fields
        return self.ok("POST", "/tasks", json=body)["id"]

    def task(self, task):
        return self.ok("GET", f"/tasks/{task}")

    def post_images(self, task, images, **fields):
        files = [("images", (f"{index}.jpg", image)) for index, image in enumerate(images)]
        return self.post("/classify", data={"task": task} | fields, files=files)

    def classify(self, task, images, **fields):
        response = self.post_images(task, images, **fields)
        assert response.is_success, response.text
        return response.json()

    def tops(self, task, images, **fields):
        """Every class's score for each image, without teaching the task."""
        results = self.classify(task, images, adapt="off", **fields)["results"]
        return [{top["label"]: top["score"] for top in result["top"]} for result in results]

    def adapt(self, task):
        return self.ok("POST", f"/tasks/{task}/adapt")

    def teach(self, task, images):
        self.classify(task, images)
        return self.adapt(task)

    def snapshot(self, task, name):
        """Take one and download it."""
        self.ok("POST", f"/tasks/{task}/snapshots", json={"name": name})
        return self.get(f"/tasks/{task}/snapshots/{name}").content


def error_of(response):
    return response.status_code, response.json()["error"]["code"]


@contextlib.contextmanager
def serving(backbones, **settings):
    """What `clipshift serve` runs, in threads, so that tests can share loaded models."""
    from clipshift.service.api.app import create_app
    from clipshift.service.backends import open_backends
    from clipshift.service.settings import Settings
    from clipshift.service.worker.engine import Engine
    from clipshift.service.worker.loop import Worker
    from clipshift.service.worker.models import Models

    settings, port = Settings(**settings), free_port()
    with open_backends(settings) as (records, broker):
        worker = Worker(Engine(settings, Models(backbones, settings.cache_dir), records, broker))
        app = create_app(settings, records, broker, [worker.metrics])
        server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="warning"))
        thread = threading.Thread(target=server.run)
        worker.start()
        thread.start()
        key = settings.api_key[0].get_secret_value() if settings.api_key else None
        try:
            with Client(f"http://127.0.0.1:{port}", key) as client:
                yield client.wait_until_ready()
        finally:
            server.should_exit = True
            thread.join()
            worker.stop()
