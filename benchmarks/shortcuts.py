"""What the shortcuts cost in zero-shot accuracy: rounding, and decoding JPEGs at a reduced size."""

import functools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Annotated
from unittest import mock

import diskcache
import typer
from PIL import Image

from benchmarks.data import data_folder
from benchmarks.traffic import print_table
from clipshift.adapters.encoders import Backbone, load_backbone
from clipshift.service.cli.evaluation.library import Library
from clipshift.service.cli.evaluation.trial import Trial
from clipshift.service.settings import Settings
from clipshift.service.spec import TaskSpec
from clipshift.service.worker.models import Models

SETS = ["eurosat", "flowers", "caltech", "trash", "textures", "apparel"]
ENLARGED_SIDE = 1400  # halved, it is just above the margin, which is the worst case


def answers(backbone: Backbone, folder: Path, paths: list[Path]) -> list[str | None]:
    """With an archive of its own, so that it never answers from another run's embeddings."""
    spec = TaskSpec(**json.loads((folder / "task.json").read_text()), method="zero_shot")
    method = Models([backbone]).method(spec, backbone)
    with tempfile.TemporaryDirectory() as scratch, diskcache.Cache(scratch) as archive:
        library = Library(backbone, archive)
        image_ids = list(library.read(paths, method.features))
        return [a["label"] for a in Trial(method, library).replay(image_ids, learn=False)]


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


@functools.cache
def backbone_for(model: str, has_bfloat16: bool) -> Backbone:
    with mock.patch("clipshift.adapters.encoders.cpu.has_bfloat16", return_value=has_bfloat16):
        return load_backbone(model, "cpu", Settings().cache_dir)


def cost_of_rounding(model: str, has_bfloat16: bool, data: Path) -> Iterator[list[object]]:
    both = backbone_for(model.removesuffix("+fast"), False), backbone_for(model, has_bfloat16)
    for name in SETS:
        paths = sorted((data / name).glob("test/*/*"))
        yield compared(name, paths, *(answers(one, data / name, paths) for one in both))


def cost_of_reduced_decoding(model: str, data: Path) -> Iterator[list[object]]:
    backbone = load_backbone(model, "cpu", Settings().cache_dir)
    for name in SETS:
        with tempfile.TemporaryDirectory() as folder:
            paths = list(enlarged(sorted((data / name).glob("test/*/*")), Path(folder)))
            with mock.patch("clipshift.service.images.geometry.DRAFT_MARGIN", 100):
                in_full = answers(backbone, data / name, paths)
            yield compared(name, paths, in_full, answers(backbone, data / name, paths))


SHORTCUTS = {
    "decoding": functools.partial(cost_of_reduced_decoding, "ViT-B-32"),
    "convolutions": functools.partial(cost_of_rounding, "RN50", True),
    "rn50_bf16": functools.partial(cost_of_rounding, "RN50+fast", True),
    "bf16": functools.partial(cost_of_rounding, "ViT-B-32", True),
    "int8": functools.partial(cost_of_rounding, "ViT-B-32+fast", False),
}


def main(
    shortcuts: Annotated[list[str] | None, typer.Argument(help=", ".join(SHORTCUTS))] = None,
) -> None:
    """Needs the data sets in CLIPSHIFT_TEST_DATA."""
    if not set(shortcuts or ()) <= SHORTCUTS.keys():
        raise typer.BadParameter(f"choose among {', '.join(SHORTCUTS)}")
    for name in shortcuts or SHORTCUTS:
        rows = SHORTCUTS[name](data_folder())
        print_table([name, "Images", "Accuracy without", "Change", "Answers changed"], rows)


if __name__ == "__main__":
    typer.run(main)
