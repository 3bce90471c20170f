"""Everyday operations at their usual size and at ten times that, and the memory of many tasks."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import psutil
import typer

import clipshift
from benchmarks import servers
from benchmarks.traffic import class_names, distinct, photos, print_table
from clipshift.adapters.encoders import load_backbone
from clipshift.service import jobs
from clipshift.service.settings import Settings
from clipshift.service.worker.engine import Engine
from tests.support.engines import Driven, new_engine
from tests.support.photos import CLASSES
from tests.support.servers import CLIPSHIFT, environment

MODEL = "ViT-B-32"
IMAGES = (50, 500)
# They make 10,000 names of the same length as the first 1,000.
COLOURS = ("red", "green", "blue", "black", "white", "grey", "brown", "pink", "yellow", "purple")

Rows = Iterator[list[object]]


def cpu_seconds() -> float:
    """Of this process, and of all that it has started."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def timed(run: Callable[[], object]) -> str:
    work, started = cpu_seconds(), time.perf_counter()
    run()
    return f"{time.perf_counter() - started:.2f} ({cpu_seconds() - work:.2f})"


def interfaces() -> Rows:
    """A new `auto` task classifies images that no cache has seen, and learns meanwhile."""
    images = distinct(photos(sum(IMAGES)))

    def row(name: str, classify: Callable[[list[bytes]], object]) -> list[object]:
        classify([next(images)])
        times = [timed(partial(classify, [*islice(images, count)])) for count in IMAGES]
        return [name, f"{IMAGES[0]} images", *times]

    with servers.clipshift(MODEL, method="auto") as server:

        def post(files: list[bytes]) -> None:
            for start in range(0, len(files), 32):
                server.client.classify("benchmark", files[start : start + 32])

        yield row("HTTP", post)
        server.client.delete("/tasks/benchmark")
        with clipshift.connect(server.client.url) as shift:
            yield row("`connect`", shift.create_task("connected", CLASSES).classify)
    with tempfile.TemporaryDirectory() as folder:
        with clipshift.local(MODEL, device="cpu") as shift:
            yield row("`local`", (task := shift.create_task("local", CLASSES)).classify)
            task.save(file := Path(folder) / "task.safetensors")
        yield row("`load`, which learns nothing", clipshift.load(file, device="cpu").classify)


def commands() -> Rows:
    files = photos(max(IMAGES))
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "classes.txt").write_text("\n".join(CLASSES))
        (root / "cache").mkdir()
        for kept in ("models", "towers"):
            (root / "cache" / kept).symlink_to(Settings().cache_dir / kept)
        for count in IMAGES:
            for index, file in enumerate(files[:count]):
                path = root / str(count) / CLASSES[index % len(CLASSES)] / f"{index}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file + b"%d" % count)

        def run(command: str, count: int) -> None:
            line = [CLIPSHIFT, command, str(count), "--classes", "classes.txt", "--model", MODEL]
            variables = environment(CLIPSHIFT_CACHE_DIR=str(root / "cache"))
            subprocess.run(line, cwd=root, env=variables, check=True, capture_output=True)

        for command, remark in (("classify", "start-up included"), ("eval", "embeddings cached")):
            times = [timed(partial(run, command, count)) for count in IMAGES]
            yield [f"`clipshift {command}`, {remark}", f"{IMAGES[0]} images", *times]


def loaded_engine() -> Engine:
    return new_engine(load_backbone(MODEL, "cpu", Settings().cache_dir))


def filled_task(
    engine: Engine, size: int, classes: Sequence[str] = CLASSES, **options: object
) -> Driven:
    """A task that has learned from a full buffer of embeddings, scattered around its classes."""
    task = Driven.create(engine, classes, options={"buffer_size": size} | options)
    task.teach(task.images(size))
    return task


def labelled_task(engine: Engine, size: int) -> Driven:
    """With a tenth as many examples as it has other images, and as many again held out."""
    task = filled_task(engine, size)
    labels = [CLASSES[number % len(CLASSES)] for number in range(size // 10)]
    for seed, holdout in enumerate((False, True), 1):
        task.label(task.images(len(labels), seed), labels, holdout)
    task.adapt()
    return task


def operations() -> Rows:
    engine = loaded_engine()
    names = [f"{colour} {name}" for colour in COLOURS for name in class_names(1000)]
    times = [timed(partial(Driven.create, engine, names[:count])) for count in (1000, 10_000)]
    yield ["Register classes", "1,000", *times]
    tasks = [labelled_task(engine, size) for size in (4096, 40_960)]
    asked = {
        "List images": partial(jobs.ListImages, 100),
        **{
            f"Suggest, to `{p}`": partial(jobs.Suggest, 12, p)
            for p in ("teach", "measure", "recheck")
        },
        "Report": jobs.MakeReport,
        "Take a snapshot": partial(jobs.TakeSnapshot, "s"),
        "Restore a snapshot": partial(jobs.RestoreSnapshot, "s"),
    }
    for name, job in asked.items():
        yield [name, "4,096 images", *(timed(partial(task.do, job)) for task in tasks)]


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


PARTS = {"interfaces": interfaces, "commands": commands, "operations": operations}


def main(
    part: Annotated[
        list[str] | None, typer.Option(show_default=", ".join([*PARTS, "memory"]))
    ] = None,
) -> None:
    if not part or "memory" in part:
        added = megabytes_for_tasks(loaded_engine(), 200)
        print(f"200 tasks with full buffers add {added:,.0f} MB to a worker.")
    rows = (row for name, run in PARTS.items() if not part or name in part for row in run())
    print_table(["Operation", "Usual size", "Seconds (of CPU)", "At ten times the size"], rows)


if __name__ == "__main__":
    typer.run(main)
