"""What the companion's input size buys in accuracy, and what it costs in time."""

import random
import time
from pathlib import Path
from statistics import fmean

import torch
import torch.nn.functional as F
import typer
from torch import Tensor

from benchmarks.data import data_folder
from benchmarks.traffic import print_table
from clipshift.adapters.core import tensor_files
from clipshift.adapters.encoders import Backbone, load_backbone, load_companion
from clipshift.service.images.decoding import decode
from clipshift.service.settings import Settings
from clipshift.service.worker.models import describe_model

SETS = [
    "eurosat",
    "flowers",
    "trash",
    "textures",
    "grocery",
    "traffic_signs",
    "car_damage_severity",
]
SIDES = [112, 140, 168, 224]
CLASSES = 20  # at most, so that a small sample still has several images of each
LABELLED = 3  # images of each class
DRAWS = 100


def sample(folder: Path, count: int, backbone: Backbone) -> tuple[Tensor, Tensor]:
    """Pixels [N, height, width, 3] and classes [N]."""
    draw, recipe = random.Random(0), describe_model(backbone).preprocessing
    classes = sorted((folder / "test").iterdir())
    classes = draw.sample(classes, min(CLASSES, len(classes)))
    paths = [path for each in classes for path in sorted(each.iterdir())]
    paths = draw.sample(paths, min(count, len(paths)))
    pixels = (decode(path.read_bytes(), recipe).pixels for path in paths)
    truth = torch.tensor([classes.index(path.parent) for path in paths])
    return tensor_files.from_rows(pixels, torch.uint8, *backbone.image.size, 3), truth


def few_shot_accuracy(views: list[Tensor], truth: Tensor) -> float:
    """Of ridge regression from a few labels, with each encoder's view [N, d] counting alike."""
    features = F.normalize(torch.cat([F.normalize(view - view.mean(0)) for view in views], 1))
    gram, targets, scores = features @ features.T, F.one_hot(truth), []
    for seed in range(DRAWS):
        order = torch.randperm(len(truth), generator=torch.Generator().manual_seed(seed))
        among_first = (targets[order].cumsum(0) * targets[order]).sum(1) <= LABELLED
        known, rest = order[among_first], order[~among_first]
        kernel = gram[known][:, known] + 0.3 * torch.eye(len(known))
        answers = gram[rest][:, known] @ torch.linalg.solve(kernel, targets[known].float())
        scores.append((answers.argmax(1) == truth[rest]).float().mean().item())
    return 100 * fmean(scores)


def main(model: str = "ViT-B-32", images: int = 160) -> None:
    """Needs the data sets in CLIPSHIFT_TEST_DATA. Times are CPU time, summed over threads."""
    cache = Settings().cache_dir
    backbone = load_backbone(model, "cpu", cache)
    pixels, truths = zip(*(sample(data_folder() / s, images, backbone) for s in SETS), strict=True)
    own = [backbone.image(each) for each in pixels]

    def accuracies(*encoders: list[Tensor]) -> list[float]:
        sets = zip(truths, *encoders, strict=True)
        return [few_shot_accuracy(views, truth) for truth, *views in sets]

    plain = accuracies(own)
    rows: list[list[object]] = [["none", "", "", fmean(plain), *plain]]
    for side in SIDES:
        companion = load_companion(backbone.device, cache, side)
        start = time.process_time()
        seen = [companion(each) for each in pixels]
        cost = 1000 * (time.process_time() - start) / sum(map(len, pixels))
        joined = accuracies(own, seen)
        rows.append([side, cost, fmean(accuracies(seen)), fmean(joined), *joined])
    print_table(["Side", "ms an image", "Alone", f"With {model}", *SETS], rows)


if __name__ == "__main__":
    typer.run(main)
