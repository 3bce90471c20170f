"""What learning costs the callers: `auto` against `zero_shot` on one server at full load."""

from collections.abc import Iterator

import typer

from benchmarks.servers import clipshift
from benchmarks.traffic import class_names, distinct, drive, photos, print_table
from tests.support.servers import Client

CLIENTS = 16


def rows(client: Client, seconds: float) -> Iterator[list[object]]:
    images = distinct(photos(2000))
    drive(client.url, "benchmark", images, 1, CLIENTS, 2)
    for count in (10, 100, 1000):
        results = []
        for method in ("zero_shot", "auto"):
            task = client.new_task(class_names(count), method=method)
            results.append(drive(client.url, task, images, 1, CLIENTS, seconds))
            versions = client.task(task)["version"]
            client.delete(f"/tasks/{task}")
        plain, learning = results
        share = f"{learning.images_per_second / plain.images_per_second:.0%}"
        rates = plain.images_per_second, learning.images_per_second
        yield [count, *rates, share, plain.p99, learning.p99, learning.p99 / plain.p99, versions]


def main(model: str = "ViT-B-32", seconds: float = 30) -> None:
    header = [
        "Classes",
        "zero_shot, images/s",
        "auto",
        "Share",
        "zero_shot p99, s",
        "auto",
        "Ratio",
    ]
    with clipshift(model) as server:
        print_table([*header, "Versions"], rows(server.client, seconds))


if __name__ == "__main__":
    typer.run(main)
