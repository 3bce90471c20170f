"""How long a server takes to its first answer, and how much memory it holds when idle."""

import tempfile
import time
from collections.abc import Iterator
from typing import Annotated

import psutil
import typer

from benchmarks.servers import clipshift
from benchmarks.traffic import print_table
from clipshift.service.settings import DEFAULT_MODEL
from tests.support.photos import jpeg, stream

MODELS = (DEFAULT_MODEL, "ViT-B-32")


def starts(model: str) -> Iterator[list[object]]:
    photo, photos = jpeg("cat"), stream(32)
    with tempfile.TemporaryDirectory() as cache:
        for kind in ("first", "warm"):
            began = time.perf_counter()
            with clipshift(model, CLIPSHIFT_CACHE_DIR=cache) as server:
                server.client.classify("benchmark", [photo])
                process, seconds = psutil.Process(server.process.pid), time.perf_counter() - began
                work, fresh = sum(process.cpu_times()[:2]), process.memory_info().rss
                server.client.teach(server.client.new_task(), photos)
                yield [model, kind, seconds, work, fresh / 1e9, process.memory_info().rss / 1e9]


def main(
    model: Annotated[list[str] | None, typer.Option(show_default=", ".join(MODELS))] = None,
) -> None:
    """A first start has an empty cache folder. Run `clipshift download` beforehand."""
    header = ["Model", "Start", "Seconds", "CPU seconds", "GB", "GB after `auto` has learned"]
    print_table(header, (row for name in model or MODELS for row in starts(name)))


if __name__ == "__main__":
    typer.run(main)
