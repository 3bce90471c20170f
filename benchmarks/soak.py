"""Twenty tasks, churn and bad images for a long time: no 5xx, and memory that levels off."""

import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import psutil
import typer

from benchmarks.traffic import print_table
from tests.support.cluster import Cluster
from tests.support.photos import noise
from tests.support.servers import Client

TASKS = 20
METHODS = ("auto", "auto", "swapprompt", "upl", "zero_shot")
# Small bounds, so that every buffer and cache fills early and any later growth is a leak.
OPTIONS = {"buffer_size": 64}
CACHES = {"pixel_cache_mb": 16, "task_cache_mb": 8}


def act(api: Client, tasks: list[str], chance: random.Random) -> int:
    place, luck = chance.randrange(TASKS), chance.random()
    path = f"/tasks/{tasks[place]}"
    if luck < 0.01:
        tasks[place] = api.new_task(method=chance.choice(METHODS), options=OPTIONS)
        return api.delete(path).status_code
    if luck < 0.02:
        api.post(f"{path}/snapshots", json={"name": "only"})
        return api.post(f"{path}/snapshots/only/restore").status_code
    if luck < 0.03:
        classes = chance.sample(["cat", "dog", "boat", "tree", "cup", "shoe"], 4)
        return api.patch(path, json={"classes": classes}).status_code
    images = [noise(chance.random(), (16, 16)) for _ in range(8)]
    bad = [b"not an image", images[0][:200]]
    return api.post_images(tasks[place], [*images, chance.choice(bad)]).status_code


def soak(cluster: Cluster, minutes: float, statuses: Counter[int]) -> Iterator[list[object]]:
    worker, api = cluster.start("worker", **CACHES), cluster.start("api")
    client, chance = api.client.wait_until_ready(), random.Random(0)
    tasks = [client.new_task(method=m, options=OPTIONS) for m in METHODS * (TASKS // len(METHODS))]
    started = time.monotonic()
    for sixth in range(1, 7):
        while time.monotonic() - started < 10 * minutes * sixth:
            statuses[act(client, tasks, chance)] += 1
            time.sleep(0.4)
        memory = [psutil.Process(process.pid).memory_info().rss for process in (api, worker)]
        memory += [redis.client.info()["used_memory"] for redis in (cluster.queue, cluster.store)]
        yield [f"{minutes * sixth / 6:g}", statuses.total(), *(size / 2**20 for size in memory)]


def main(minutes: float = 30) -> None:
    statuses: Counter[int] = Counter()
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        header = ["Minute", "Requests", "API, MB", "Worker", "Queue", "Store"]
        print_table(header, soak(cluster, minutes, statuses))
        errors = cluster.log.read_text().count('"level": "ERROR"')
    print(f"Statuses: {dict(statuses)}. Errors logged: {errors}.")
    sys.exit(bool(errors) or max(statuses) >= 500)


if __name__ == "__main__":
    typer.run(main)
