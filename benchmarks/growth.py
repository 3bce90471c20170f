"""Everyday operations at their usual size and at ten times that, and the memory of many tasks."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil
import typer

from benchmarks.servers import clipshift
from benchmarks.traffic import class_names, photos, print_table
from clipshift.adapters.encoders import load_backbone
from clipshift.service import jobs
from clipshift.service.settings import Settings
from clipshift.service.worker.engine import Engine
from tests.support.engines import Driven, new_engine
from tests.support.photos import CLASSES
from tests.support.servers import CLIPSHIFT, environment

MODEL = "ViT-B-32"
# They make 10,000 names of the same length as the first 1,000.
COLOURS = ("red", "green", "blue", "black", "white", "grey", "brown", "pink", "yellow", "purple")


def timed(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def over_http() -> Iterator[list[object]]:
    started = time.perf_counter()
    with clipshift(MODEL) as server:
        client = server.client
        yield ["Start-up, until ready", "", time.perf_counter() - started, ""]
        names = [f"{colour} {name}" for colour in COLOURS for name in class_names(1000)]
        times = [timed(lambda n=n: client.new_task(names[:n])) for n in (100, 1000, 10_000)]
        yield ["Register classes", "100", *times[:2]]
        yield ["Register classes", "1,000", *times[1:]]


def filled_task(
    engine: Engine, size: int, classes: Sequence[str] = CLASSES, **options: object
) -> Driven:
    """A task that has learned from a full buffer of embeddings, scattered around its classes."""
    task = Driven.create(engine, classes, options={"buffer_size": size} | options)
    task.teach(task.images(size))
    return task


def snapshots(engine: Engine) -> Iterator[list[object]]:
    tasks = [filled_task(engine, size) for size in (4096, 40_960)]
    for name, job in (("Take", jobs.TakeSnapshot), ("Restore", jobs.RestoreSnapshot)):
        times = [timed(lambda task=task, job=job: task.do(job, "s")) for task in tasks]
        yield [f"{name} a snapshot", "4,096 images", *times]


def commands() -> Iterator[list[object]]:
    files, times = photos(500), {}
    with tempfile.TemporaryDirectory() as root:
        (Path(root) / "classes.txt").write_text("\n".join(CLASSES))
        (Path(root) / "cache").mkdir()
        for kept in ("models", "towers"):
            (Path(root) / "cache" / kept).symlink_to(Settings().cache_dir / kept)
        for count in (50, 500):
            for index, file in enumerate(files[:count]):
                path = Path(root) / str(count) / CLASSES[index % len(CLASSES)] / f"{index}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file + b"%d" % count)
            for command in ("classify", "eval"):
                line = [
                    CLIPSHIFT,
                    command,
                    str(count),
                    "--classes",
                    "classes.txt",
                    "--model",
                    MODEL,
                ]
                variables = environment(CLIPSHIFT_CACHE_DIR=f"{root}/cache")
                started = time.perf_counter()
                subprocess.run(line, cwd=root, env=variables, check=True, capture_output=True)
                times.setdefault(command, []).append(time.perf_counter() - started)
    yield ["`classify`", "50 images", *times["classify"]]
    yield ["`eval`, embeddings cached", "50 images", *times["eval"]]


def megabytes_for_tasks(engine: Engine, count: int) -> float:
    """Each with the largest state: a full buffer that the version remembers."""
    task = filled_task(engine, 4096)
    store, before = engine.records.store, psutil.Process().memory_info().rss
    images = task.images(1)
    # One stored task under many ids, so that only the worker's memory grows.
    read, record = store.read, store.record
    store.read = lambda _, *rest: read(task.id, *rest)
    store.record = lambda _: record(task.id)
    for number in range(count):
        Driven(engine, str(number)).labels_for(images)
    return (psutil.Process().memory_info().rss - before) / 2**20


def main() -> None:
    model = load_backbone(MODEL, "cpu", Settings().cache_dir)
    added = megabytes_for_tasks(new_engine(model), 200)
    print(f"200 tasks with full buffers add {added:,.0f} MB to a worker.")
    rows = (row for part in (over_http(), snapshots(new_engine(model)), commands()) for row in part)
    print_table(["Operation", "Usual size", "Seconds", "At ten times the size"], rows)


if __name__ == "__main__":
    typer.run(main)
