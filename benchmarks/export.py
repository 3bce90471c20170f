"""Exported files against the service, on images that the task never saw.

python -m benchmarks.export [--model ViT-B-32] [--set trash] [--learned 400] [--tested 400]

The files are read by examples/onnx_classifier.py, in an environment that has only ONNX Runtime,
NumPy and Pillow. The service rounds its towers to bf16 where the CPU has it and a file does not,
so the snapshot also answers in fp32, which tells the two causes of a difference apart.
"""

import json
import random
import re
import subprocess
import tempfile
import time
import venv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated
from unittest import mock

import typer

import clipshift
from benchmarks.data import data_folder
from benchmarks.traffic import print_table
from clipshift.service.lists.text import plain
from tests.support.servers import CLIPSHIFT, ROOT

MODELS, SETS = ("ViT-B-32", "SigLIP2-B-16"), ("trash", "eurosat", "flowers")
LABELS = 12
COLUMNS = [
    *("Model", "Set", "File", "MB", "Export, s", "Images/s", "Agrees with the service"),
    *("With it in fp32", "Printed", "Accuracy", "The service's", "The service with itself in fp32"),
]

Labels = Sequence[str | None]


def reader() -> Path:
    folder = ROOT / ".venv" / "peers" / "onnx_reader"
    if not folder.exists():
        venv.create(folder, with_pip=True)
    install = [folder / "bin" / "pip", "install", "--quiet", "onnxruntime", "numpy", "pillow"]
    subprocess.run(install, check=True)
    return folder / "bin" / "python"


def from_file(python: Path, file: Path, paths: Sequence[Path]) -> Labels:
    command = [python, "-I", ROOT / "examples" / "onnx_classifier.py", file, *paths]
    lines = subprocess.check_output(command, text=True).splitlines()
    return [line.split("\t")[1] or None for line in lines]


def in_fp32(snapshot: Path, paths: Sequence[Path]) -> Labels:
    """With towers of its own, since a process shares those that it has loaded."""
    with (
        mock.patch("clipshift.adapters.encoders.cpu.has_bfloat16", return_value=False),
        mock.patch.multiple("clipshift.service.worker.models", _loaded={}, _companions={}),
    ):
        return [result.label for result in clipshift.load(snapshot, device="cpu").classify(paths)]


def alike(ours: Labels, theirs: Labels) -> str:
    return f"{sum(a == b for a, b in zip(ours, theirs, strict=True)) / len(ours):.1%}"


def measure(python: Path, model: str, name: str, learned: int, tested: int) -> Iterator[list]:
    spec = json.loads((data_folder() / name / "task.json").read_text())
    paths = sorted((data_folder() / name / "test").glob("*/*"))
    random.Random(0).shuffle(paths)
    ids = {plain(label): label for label in spec["classes"]}
    truth = [ids[plain(path.parent.name)] for path in paths]
    unseen, right = paths[learned:][:tested], truth[learned:][:tested]

    with tempfile.TemporaryDirectory() as folder:
        snapshot, file = Path(folder) / "task.safetensors", Path(folder) / "task.onnx"
        with clipshift.local(model, device="cpu") as shift:
            task = shift.create_task(name, spec["classes"], template=spec["template"])
            task.add_examples(paths[:LABELS], truth[:LABELS])
            task.classify(paths[LABELS:learned])
            task.save(snapshot)
            served = [result.label for result in task.classify(unseen, adapt="off")]
        exact = in_fp32(snapshot, unseen)
        for kind, flags in (("full", []), ("small", ["--small"])):
            started = time.perf_counter()
            said = subprocess.check_output(
                [CLIPSHIFT, "export", snapshot, "--output", file, *flags], text=True
            )
            exported = time.perf_counter()
            found = from_file(python, file, unseen)
            rate = len(unseen) / (time.perf_counter() - exported)
            yield [
                *(model, name, kind, file.stat().st_size / 1e6, exported - started, rate),
                *(alike(found, served), alike(found, exact), "".join(re.findall(r"\S+%", said))),
                *(alike(found, right), alike(served, right), alike(served, exact)),
            ]


def main(
    model: Annotated[list[str] | None, typer.Option(show_default=", ".join(MODELS))] = None,
    sets: Annotated[list[str] | None, typer.Option("--set", show_default=", ".join(SETS))] = None,
    learned: int = 400,
    tested: int = 400,
) -> None:
    """A task learns from LEARNED images, a dozen of them labelled, and answers TESTED more."""
    python, pairs = reader(), [(m, s) for m in model or MODELS for s in sets or SETS]
    print_table(COLUMNS, (row for pair in pairs for row in measure(python, *pair, learned, tested)))


if __name__ == "__main__":
    typer.run(main)
