"""The API, Redis and the worker around a stand-in model: their cost, and how workers add up."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psutil
import typer

from benchmarks.traffic import distinct, drive, photos, print_table
from clipshift.service.broker import Lane, RedisBroker
from tests.support.cluster import Cluster

PIXELS = 224 * 224 * 3


def cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


def costs(cluster: Cluster, images: Iterator[bytes], seconds: float) -> Iterator[list[object]]:
    worker = cluster.start("worker", seconds_per_image=0, log_level="warning")
    api = cluster.start("api", log_level="warning")
    pids = [api.pid, worker.pid, cluster.queue.process.pid, cluster.store.process.pid]
    task = api.client.wait_until_ready().new_task(method="zero_shot")
    for batch, clients in ((32, 4), (1, 16)):
        drive(api.client.url, task, images, batch, clients, 1)
        before = [cpu_seconds(pid) for pid in pids]
        result = drive(api.client.url, task, images, batch, clients, seconds)
        count = batch * len(result.latencies)
        each = [1000 * (cpu_seconds(pid) - t) / count for pid, t in zip(pids, before, strict=True)]
        yield [batch, result.images_per_second, 1000 / sum(each), *each]


def redis_ceiling(cluster: Cluster) -> float:
    """Images per second of Redis's one thread, with nothing else to do."""
    pid, body, jobs = cluster.queue.process.pid, bytes(32 * PIXELS), 200
    with closing(RedisBroker(cluster.queue.url)) as broker:
        before = cpu_seconds(pid)
        for _ in range(jobs):
            reply = broker.submit(Lane.IMAGES, body)
            broker.reply(broker.take(Lane.IMAGES, "benchmark", 1), b"done")
            reply.result()
        return 32 * jobs / (cpu_seconds(pid) - before)


def scaling(cluster: Cluster, images: Iterator[bytes], seconds: float) -> Iterator[list[object]]:
    api, rates = cluster.start("api", log_level="warning").client, []
    for workers, more in ((1, 1), (4, 3)):
        for _ in range(more):
            cluster.start("worker", seconds_per_image=0.02)
        task = api.wait_until_ready(workers).new_task(method="zero_shot")
        time.sleep(1)
        rates.append(drive(api.url, task, images, 32, 2 * workers, 2 * seconds).images_per_second)
        yield [workers, rates[-1], rates[-1] / rates[0]]


def main(seconds: float = 5) -> None:
    images = distinct(photos(64))
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        print(f"Redis alone moves {redis_ceiling(cluster):,.0f} images per CPU-second.")
        header = ["Images per request", "Images/s", "Per core in use", "API, ms of CPU per image"]
        print_table([*header, "Worker", "Queue", "Store"], costs(cluster, images, seconds))
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        header = ["Workers that sleep 20 ms an image", "Images/s", "Ratio"]
        print_table(header, scaling(cluster, images, seconds))


if __name__ == "__main__":
    typer.run(main)
