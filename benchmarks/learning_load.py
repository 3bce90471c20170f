"""What learning costs the callers: `auto` against `zero_shot` on one server at full load."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated

import typer

from benchmarks.growth import filled_task
from benchmarks.servers import clipshift
from benchmarks.traffic import Result, class_names, distinct, drive, photos, print_table
from clipshift.adapters.core.retention import default_size
from clipshift.adapters.encoders import load_backbone
from clipshift.service import jobs
from clipshift.service.settings import Settings
from clipshift.service.worker.engine import Engine
from tests.support.engines import new_engine
from tests.support.servers import Client

CLIENTS = 16
CLASS_COUNTS = (10, 100, 1000)


def full_buffer(engine: Engine, names: list[str], companion: bool) -> bytes:
    """A snapshot, which spares minutes of sending images."""
    task = filled_task(engine, default_size(len(names)), names, companion=companion)
    task.do(jobs.TakeSnapshot, "full")
    return engine.records.snapshot(task.id, "full")


def rows(
    client: Client, engine: Engine, class_counts: list[int], seconds: float
) -> Iterator[list[object]]:
    images = distinct(photos(2000))

    def run(
        names: list[str], duration: float, snapshot: bytes = b"", **fields: object
    ) -> tuple[Result, int]:
        task = client.new_task(names, **fields)
        if snapshot:
            client.ok("PUT", f"/tasks/{task}/snapshots/full", content=snapshot)
            client.ok("POST", f"/tasks/{task}/snapshots/full/restore")
        first = client.task(task)["version"]
        result = drive(client.url, task, images, 1, CLIENTS, duration)
        versions = client.task(task)["version"] - first
        client.delete(f"/tasks/{task}")
        return result, versions

    run(class_names(10), 2, method="auto")
    for names in map(class_names, class_counts):
        plain, _ = run(names, seconds / 2, method="zero_shot")
        yield [len(names), "`zero_shot`", "", plain.images_per_second, plain.p99, ""]
        for companion, full in product((True, False), (False, True)):
            snapshot = full_buffer(engine, names, companion) if full else b""
            options = {"companion": companion}
            result, versions = run(names, seconds, snapshot, method="auto", options=options)
            method = "`auto`" if companion else "`auto`, no companion"
            buffer = "full" if full else "empty"
            yield [len(names), method, buffer, result.images_per_second, result.p99, versions]


def main(
    model: str = "ViT-B-32",
    classes: Annotated[list[int] | None, typer.Option(show_default=str(CLASS_COUNTS))] = None,
    seconds: float = 15,
) -> None:
    """Each `auto` task runs for SECONDS. One number of CLASSES takes about five times that."""
    engine = new_engine(load_backbone(model, "cpu", Settings().cache_dir))
    header = ["Classes", "Method", "Buffer", "Images/s", "p99 latency, s", "Versions"]
    with clipshift(model) as server:
        print_table(header, rows(server.client, engine, classes or [*CLASS_COUNTS], seconds))


if __name__ == "__main__":
    typer.run(main)
