"""What the shortcuts cost in zero-shot accuracy: `+fast`, and decoding JPEGs at a reduced size."""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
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


def main(model: str = "ViT-B-32", every: int = 10) -> None:
    """Enlarged copies are made of every `every`th image."""
    data, settings = Path(os.environ["CLIPSHIFT_TEST_DATA"]), Settings()
    plain, fast = (
        load_backbone(name, "cpu", settings.cache_dir) for name in (model, f"{model}+fast")
    )
    files = {name: sorted((data / name).glob("test/*/*")) for name in SETS}

    def with_fast(name: str) -> list[object]:
        both = (answers(Bench(settings, [b]), data / name, files[name]) for b in (plain, fast))
        return compared(name, files[name], *both)

    def with_reduced_decoding(name: str) -> list[object]:
        with tempfile.TemporaryDirectory() as folder:
            paths = list(enlarged(files[name][::every], Path(folder)))
            first, second = (
                Bench(Settings(cache_dir=Path(folder, n)), [plain]) for n in (".1", ".2")
            )
            with mock.patch("service.api.images.DRAFT_MARGIN", 100):
                in_full = answers(first, data / name, paths)
            return compared(name, paths, in_full, answers(second, data / name, paths))

    columns = ["Images", "Accuracy without", "Change", "Answers changed"]
    print_table([f"{model}+fast", *columns], map(with_fast, SETS))
    print_table(["Reduced-size decoding", *columns], map(with_reduced_decoding, SETS))


if __name__ == "__main__":
    typer.run(main)
