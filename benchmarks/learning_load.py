"""What learning costs the callers: `auto` against `zero_shot` on one server at full load."""

from collections.abc import Iterator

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


def full_buffer(engine: Engine, names: list[str]) -> bytes:
    """A snapshot, which spares minutes of sending images."""
    task = filled_task(engine, default_size(len(names)), names)
    task.do(jobs.TakeSnapshot, "full")
    return engine.records.snapshot(task.id, "full")


def rows(client: Client, engine: Engine, seconds: float) -> Iterator[list[object]]:
    images = distinct(photos(2000))

    def run(names: list[str], method: str, snapshot: bytes = b"") -> tuple[Result, int]:
        task = client.new_task(names, method=method)
        if snapshot:
            client.ok("PUT", f"/tasks/{task}/snapshots/full", content=snapshot)
            client.ok("POST", f"/tasks/{task}/snapshots/full/restore")
        first = client.task(task)["version"]
        duration = seconds if method == "auto" else seconds / 3
        if snapshot and len(names) == 1000:
            duration *= 5  # one update takes minutes
        result = drive(client.url, task, images, 1, CLIENTS, duration)
        versions = client.task(task)["version"] - first
        client.delete(f"/tasks/{task}")
        return result, versions

    drive(client.url, "benchmark", images, 1, CLIENTS, 2)
    for names in map(class_names, (10, 100, 1000)):
        after, _ = run(names, "zero_shot")
        for buffer, snapshot in (("empty", b""), ("full", full_buffer(engine, names))):
            # zero_shot runs on both sides, since the machine's speed drifts.
            before, (learning, versions) = after, run(names, "auto", snapshot)
            after, _ = run(names, "zero_shot")
            rate = (before.images_per_second + after.images_per_second) / 2
            plain = Result(rate, before.latencies + after.latencies)
            yield [
                len(names),
                buffer,
                rate,
                f"{learning.images_per_second:.1f} ({learning.images_per_second / rate:.0%})",
                plain.p99,
                f"{learning.p99:.2f} ({learning.p99 / plain.p99:.2f}x)",
                versions,
            ]


def main(model: str = "ViT-B-32", seconds: float = 30) -> None:
    engine = new_engine(load_backbone(model, "cpu", Settings().cache_dir))
    header = ["Classes", "Buffer", "zero_shot, images/s", "auto", "zero_shot p99, s", "auto"]
    with clipshift(model) as server:
        print_table([*header, "Versions"], rows(server.client, engine, seconds))


if __name__ == "__main__":
    typer.run(main)
