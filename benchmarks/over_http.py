"""One shuffled stream through a real server, to set beside `clipshift eval`'s figure for it.

Then its snapshot goes to a fresh server, which must answer alike and keep its accuracy.
"""

import json
from pathlib import Path
from statistics import fmean

import typer

from benchmarks.data import data_folder
from benchmarks.servers import clipshift
from benchmarks.traffic import print_table
from tests.support.servers import Client

BATCH = 32
PROBES = 320


def labels(client: Client, task: str, paths: list[Path], wait: bool, **fields: str) -> list[str]:
    answers = []
    for start in range(0, len(paths), BATCH):
        files = [path.read_bytes() for path in paths[start : start + BATCH]]
        answers += [result["label"] for result in client.classify(task, files, **fields)["results"]]
        if wait:
            client.adapt(task)
    return answers


def accuracy(answers: list[str], paths: list[Path]) -> str:
    truth = (path.parent.name.replace("__", " ") for path in paths)
    return f"{100 * fmean(a == t for a, t in zip(answers, truth, strict=True)):.2f}"


def main(name: str, model: str = "ViT-B-32", method: str = "auto", wait: bool = True) -> None:
    folder = data_folder() / name
    spec = json.loads((folder / "task.json").read_text()) | {"method": method}
    order = (folder / "streams" / "shuffled.txt").read_text().splitlines()
    paths = [folder / "test" / line for line in order]
    probes, unseen = paths[-PROBES:], sorted(folder.glob("train/*/*"))
    with clipshift(model) as server:
        client = server.client
        task = client.new_task(**spec)
        rows = [["The stream, as answered", accuracy(labels(client, task, paths, wait), paths)]]
        client.adapt(task)
        file, before = (
            client.snapshot(task, "end"),
            labels(client, task, probes, False, adapt="off"),
        )
    with clipshift(model) as server:
        fresh = server.client
        task = fresh.new_task(**spec)
        fresh.ok("PUT", f"/tasks/{task}/snapshots/end", content=file)
        fresh.ok("POST", f"/tasks/{task}/snapshots/end/restore")
        restored = labels(fresh, task, probes, False, adapt="off")
        labels(fresh, task, unseen[:: len(unseen) // BATCH][:BATCH], wait=True)
        rows += [
            [f"Its last {PROBES} images, by the snapshot", accuracy(before, probes)],
            ["The same answers on a fresh server", restored == before],
            [
                "After a further batch there",
                accuracy(labels(fresh, task, probes, False, adapt="off"), probes),
            ],
        ]
    print_table([f"{model}, {name}, {method}", "Accuracy"], rows)


if __name__ == "__main__":
    typer.run(main)
