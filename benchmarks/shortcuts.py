"""What the shortcuts cost in zero-shot accuracy: `+fast`, and decoding JPEGs at a reduced size."""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Annotated
from unittest import mock

import typer
from PIL import Image

from adapters.backbone import load_backbone
from benchmarks.traffic import print_table
from service.cli.local.replay import Bench
from service.settings import Settings
from service.spec import TaskSpec

SETS = ["eurosat", "flowers", "caltech", "trash", "textures", "apparel"]
ENLARGED_SIDE = 1400  # halved, it is just above the margin, which is the worst case


def answers(bench: Bench, folder: Path, paths: list[Path]) -> list[str | None]:
    spec = TaskSpec(**json.loads((folder / "task.json").read_text()), method="zero_shot")
    with bench.task(spec) as task:
        return [a["label"] for a in task.classify(list(bench.library.load(paths)), learn=False)]


def compared(
    name: str, paths: list[Path], plain: list[str | None], quick: list[str | None]
) -> list[object]:
    truth = [path.parent.name.replace("__", " ") for path in paths]
    before, after = (
        100 * fmean(a == t for a, t in zip(x, truth, strict=True)) for x in (plain, quick)
    )
    changed = sum(a != b for a, b in zip(plain, quick, strict=True))
    return [name, len(paths), before, f"{after - before:+.2f}", changed]


def enlarged(paths: list[Path], folder: Path) -> Iterator[Path]:
    for path in paths:
        copy = folder / path.parent.name / path.name
        copy.parent.mkdir(exist_ok=True)
        with Image.open(path) as image:
            scale = ENLARGED_SIDE / min(image.size)
            image.resize([round(scale * side) for side in image.size]).save(copy, quality=90)
        yield copy


def cost_of_fast(model: str, precision: str, data: Path) -> Iterator[list[object]]:
    settings = Settings()
    plain = Bench(settings, [load_backbone(model, "cpu", settings.cache_dir)])
    with mock.patch("adapters.backbone.cpu.fast_precision", return_value=precision):
        fast = load_backbone(f"{model}+fast", "cpu", settings.cache_dir)
    for name in SETS:
        paths = sorted((data / name).glob("test/*/*"))
        with tempfile.TemporaryDirectory() as folder:
            quick = answers(Bench(Settings(cache_dir=Path(folder)), [fast]), data / name, paths)
        yield compared(name, paths, answers(plain, data / name, paths), quick)


def cost_of_reduced_decoding(model: str, data: Path) -> Iterator[list[object]]:
    backbone = load_backbone(model, "cpu", Settings().cache_dir)
    for name in SETS:
        with tempfile.TemporaryDirectory() as folder:
            paths = list(enlarged(sorted((data / name).glob("test/*/*")), Path(folder)))
            first, second = (
                Bench(Settings(cache_dir=Path(folder, n)), [backbone]) for n in (".1", ".2")
            )
            with mock.patch("service.api.geometry.DRAFT_MARGIN", 100):
                in_full = answers(first, data / name, paths)
            yield compared(name, paths, in_full, answers(second, data / name, paths))


def main(
    shortcuts: Annotated[list[str] | None, typer.Argument(help="bf16, int8 or decoding")] = None,
    model: str = "ViT-B-32",
) -> None:
    data = Path(os.environ["CLIPSHIFT_TEST_DATA"])
    for name in shortcuts or ["bf16", "int8", "decoding"]:
        if name == "decoding":
            rows = cost_of_reduced_decoding(model, data)
        else:
            rows = cost_of_fast(model, name, data)
        print_table([name, "Images", "Accuracy without", "Change", "Answers changed"], rows)


if __name__ == "__main__":
    typer.run(main)
