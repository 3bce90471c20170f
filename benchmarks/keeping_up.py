"""How much of `eval`'s gain a new task keeps when its stream is sent flat out over HTTP."""

import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from benchmarks.data import data_folder
from benchmarks.servers import clipshift
from benchmarks.traffic import print_table
from tests.support.servers import Client

SETS = ("eurosat", "trash")
EARLY = 360  # images
EVAL_BATCH = 32

Answer = dict[str, Any]


def answers(
    client: Client, task: str, files: Sequence[bytes], batch: int, clients: int, wait: bool
) -> list[Answer]:
    def send(start: int) -> list[Answer]:
        results = client.classify(task, files[start : start + batch])["results"]
        if wait:
            client.adapt(task)
        return results

    with ThreadPoolExecutor(clients) as pool:
        return [result for part in pool.map(send, range(0, len(files), batch)) for result in part]


def gain(results: Sequence[Answer], paths: Sequence[Path]) -> float:
    """Points of accuracy above zero-shot."""
    truth = (path.parent.name.replace("__", " ") for path in paths)
    return 100 * fmean(
        (result["label"] == label) - (result["zero_shot"]["label"] == label)
        for result, label in zip(results, truth, strict=False)
    )


def rows(client: Client, name: str, images: int, clients: int) -> Iterator[list[object]]:
    folder = data_folder() / name
    order = (folder / "streams" / "shuffled.txt").read_text().splitlines()[:images]
    paths = [folder / "test" / line for line in order]
    files = [path.read_bytes() for path in paths]
    task = client.new_task(**json.loads((folder / "task.json").read_text()), method="auto")

    started = time.perf_counter()
    hurried = answers(client, task, files, EVAL_BATCH if clients == 1 else 1, clients, wait=False)
    rate, versions = len(files) / (time.perf_counter() - started), client.task(task)["version"]
    # A task that is waited for learns as `eval` does. This one still has the images' features.
    client.ok("POST", f"/tasks/{task}/reset")
    patient = answers(client, task, files, EVAL_BATCH, 1, wait=True)
    client.delete(f"/tasks/{task}")
    for count in sorted({min(EARLY, len(files)), len(files)}):
        full, kept = (gain(results[:count], paths) for results in (patient, hurried))
        whole = [rate, versions] if count == len(files) else ["", ""]
        yield [name, count, full, f"{kept:.2f} ({kept / full:.0%})" if full else kept, *whole]


def main(
    name: Annotated[list[str] | None, typer.Option("--set", show_default=", ".join(SETS))] = None,
    model: str = "ViT-B-32",
    images: int = 1200,
    clients: Annotated[int, typer.Option(help="One sends batches, and more an image each.")] = 1,
) -> None:
    header = ["Set", "Images", "Gain in `eval`", "Flat out", "Images/s", "Versions"]
    with clipshift(model) as server:
        client = server.client
        print_table(header, (row for n in name or SETS for row in rows(client, n, images, clients)))


if __name__ == "__main__":
    typer.run(main)
