"""Everyday operations at their usual size and at ten times that, and the memory of many tasks."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil
import torch
import typer

from benchmarks.servers import clipshift
from benchmarks.traffic import class_names, photos, print_table
from clipshift.adapters.encoders import load_backbone
from clipshift.service import jobs
from clipshift.service.cli.local.replay import Bench
from clipshift.service.settings import Settings
from clipshift.service.spec import TaskSpec
from clipshift.service.store import Shelf
from clipshift.service.worker.holdings import pack_entry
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


def filled_task(bench: Bench, size: int, classes: Sequence[str] = CLASSES) -> str:
    """A task whose buffer is full of embeddings, scattered around its classes."""

    def fill(head, writes):
        head.clock = size
        texts = bench.engine.catalog.published(task)[1].task.vocabulary.zero_shot
        near = texts[torch.randint(len(texts), [size])]
        rows = torch.nn.functional.normalize(near + 0.1 * torch.randn_like(near))
        writes[Shelf.IMAGES] |= {f"{n:032x}": pack_entry(n, row) for n, row in enumerate(rows)}

    task = bench.task(TaskSpec(classes=classes, options={"buffer_size": size})).id
    bench.engine.records.edit(task, fill)
    return task


def snapshots(bench: Bench) -> Iterator[list[object]]:
    tasks = [filled_task(bench, size) for size in (4096, 40_960)]
    for name, job in (("Take", jobs.TakeSnapshot), ("Restore", jobs.RestoreSnapshot)):
        times = [timed(lambda t=t, job=job: bench.engine.control(job("s", task=t))) for t in tasks]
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


def megabytes_for_tasks(bench: Bench, count: int) -> float:
    """Each with the largest state: a full buffer that the version remembers."""
    task = bench.task(TaskSpec(classes=CLASSES))
    centres = torch.randn(len(CLASSES), 512).repeat(820, 1)[:4096]
    rows = torch.nn.functional.normalize(centres + torch.randn(4096, 512))
    images = [jobs.Image(f"{n:032x}", embedding=r.numpy().tobytes()) for n, r in enumerate(rows)]
    task.stream(images, batch_size=len(images))
    store, before = bench.engine.records.store, psutil.Process().memory_info().rss
    # One stored task under many ids, so that only the worker's memory grows.
    read, head = store.read, store.head
    store.read = lambda _, *rest: read(task.id, *rest)
    store.head = lambda _: head(task.id)
    for number in range(count):
        ((_, result),) = bench.engine.classify(
            [jobs.Classify(images[:1], learn=False, task=str(number))]
        )
        if isinstance(result, Exception):
            raise result
    return (psutil.Process().memory_info().rss - before) / 2**20


def main() -> None:
    bench = Bench(Settings(), [load_backbone(MODEL, "cpu", Settings().cache_dir)])
    print(f"200 tasks with full buffers add {megabytes_for_tasks(bench, 200):,.0f} MB to a worker.")
    bench = Bench(Settings(), bench.engine.catalog.models.backbones)
    rows = (row for part in (over_http(), snapshots(bench), commands()) for row in part)
    print_table(["Operation", "Usual size", "Seconds", "At ten times the size"], rows)


if __name__ == "__main__":
    typer.run(main)
