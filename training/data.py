"""Labelled image sets as embeddings, encoded once and kept in a cache folder."""

import io
import json
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from clipshift.adapters.core.anything import embed_anything
from clipshift.adapters.core.tensor_files import from_rows
from clipshift.adapters.encoders import Backbone, Companion, load_backbone, load_companion
from clipshift.adapters.vocabulary import embed_names
from clipshift.service.images.decoding import decode
from clipshift.service.lists.text import plain
from clipshift.service.worker.models import describe_model

SCORED_MODELS = ("ViT-B-32", "SigLIP2-B-16")
# The images of a set that are trained on. The last two models are there only for variety.
MODELS = {"ViT-B-32": None, "SigLIP2-B-16": 800, "ViT-B-16": 120, "RN50": 120}
LEAST_PER_CLASS = 7  # on average, in a sample, which otherwise leaves classes out
FRAMES = 200
BATCH = 32

# Besides a set's own. Each class costs a pass of the text tower, so large sets get the first two.
TEMPLATES = (
    "{}",
    "a close-up picture of the {}.",
    "an image showing {}",
    "this is {}, low quality",
)
FEW_CLASSES = 24
CATCH_ALLS = ("other", "something else", "miscellaneous", "unknown", "none of these")
CODES = [
    pattern.format(letter=letter, number=number)
    for pattern in (
        "class {number}",
        "type {letter}",
        "{letter}-{number}07",
        "SKU {number}4{letter}",
    )
    for number, letter in enumerate("ABCDEFGHJKLMNPQRSTUVWXYZ", 1)
] + [f"grade {number}" for number in range(1, 13)]


@dataclass(frozen=True)
class Pool:
    """One set under one model. Text embeddings are times the logit scale."""

    name: str
    model: str
    names: list[str]
    images: Tensor  # [N, d]
    companion: Tensor  # [N, 384]
    truth: Tensor  # [N]
    wordings: Tensor  # [T, C, d] under each template, the set's own first
    codes: Tensor  # [108, d] names that mean nothing
    catch_alls: Tensor  # [5, d]
    anything: Tensor  # [G, d]

    def rows_of(self, *classes: int) -> Tensor:
        """In a random order."""
        rows = torch.isin(self.truth, torch.tensor(classes)).nonzero()[:, 0]
        return rows[torch.randperm(len(rows))]


@dataclass(frozen=True)
class Library:
    data: Path  # a folder for each set, with task.json and test/<class>/
    cache: Path

    def sets(self) -> list[str]:
        return sorted(task.parent.name for task in self.data.glob("*/task.json"))

    def task(self, name: str) -> dict:
        return json.loads((self.data / name / "task.json").read_text())

    def pool(self, name: str, model: str, most: int | None = None) -> Pool:
        """With all of the set's images, or a sample of at `most` so many."""
        task, every, some = self.task(name), self._paths(name), self._paths(name, most)
        key = f"{model}.{name}" if some == every else f"{model}.{name}.{most}"
        own = self._kept(key, lambda: self._images(some, model))
        companion = self._kept(
            f"companion.{name}", lambda: self._images(every, SCORED_MODELS[0], companion=True)
        )
        row_of = {path: row for row, path in enumerate(companion["paths"])}
        index_of = {plain(label): index for index, label in enumerate(task["classes"])}
        return Pool(
            name=name,
            model=model,
            names=task["classes"],
            images=own["images"],
            companion=companion["images"][[row_of[path] for path in own["paths"]]],
            truth=torch.tensor([index_of[plain(Path(path).parts[1])] for path in own["paths"]]),
            **self.words(name, model),
        )

    def words(self, name: str, model: str) -> dict[str, Tensor]:
        task = self.task(name)
        own = self._kept(f"{model}.{name}.words", lambda: self._wordings(task, model))
        return own | self._kept(f"{model}.words", lambda: self._common_words(model))

    def _kept(self, key: str, make: Callable[[], dict]) -> dict:
        if not (file := self.cache / f"{key}.pt").exists():
            print(f"encoding {key}", flush=True)
            self.cache.mkdir(parents=True, exist_ok=True)
            torch.save(make(), file)
        return torch.load(file)

    def _paths(self, name: str, most: int | None = None) -> list[Path]:
        folders, chance = sorted((self.data / name / "test").iterdir()), random.Random(0)
        if most and len(folders) > most // LEAST_PER_CLASS:
            folders = chance.sample(folders, most // LEAST_PER_CLASS)
        paths = [path for folder in folders for path in sorted(folder.iterdir())]
        return chance.sample(paths, most) if most and most < len(paths) else paths

    def _encode(self, files: Iterable[bytes], model: str, *, companion: bool) -> Tensor:
        backbone, rows = self.backbone(model), []
        tower = _companion(self.cache) if companion else backbone.image
        recipe = describe_model(backbone).preprocessing
        pixels = (decode(file, recipe).pixels for file in files)
        while batch := list(islice(pixels, BATCH)):
            rows.append(tower(from_rows(batch, torch.uint8, *backbone.image.size, 3)))
        return torch.cat(rows)

    def _images(self, paths: list[Path], model: str, *, companion: bool = False) -> dict:
        return {
            "paths": ["/".join(path.parts[-3:]) for path in paths],
            "images": self._encode(map(Path.read_bytes, paths), model, companion=companion),
        }

    def still_scene(self, name: str, model: str) -> dict[str, Tensor]:
        """The features of one of a set's photos under shake, flicker and noise."""

        def film() -> dict[str, Tensor]:
            photo, chance = self._paths(name)[-1], np.random.default_rng(0)
            frames = [_frame(photo, chance) for _ in range(FRAMES)]
            views = {"model": False, "companion": True}
            return {view: self._encode(frames, model, companion=c) for view, c in views.items()}

        return self._kept(f"{model}.{name}.still", film)

    def _wordings(self, task: dict, model: str) -> dict:
        backbone, names = self.backbone(model), task["classes"]
        templates = task["template"], *(TEMPLATES if len(names) <= FEW_CLASSES else TEMPLATES[:2])
        texts = [embed_names(backbone, names, [template]) for template in templates]
        return {"wordings": backbone.logit_scale * torch.stack(texts)}

    def _common_words(self, model: str) -> dict:
        backbone = self.backbone(model)
        texts = {
            "codes": embed_names(backbone, CODES, ["a photo of a {}."]),
            "catch_alls": embed_names(backbone, CATCH_ALLS, ["a photo of {}."]),
            "anything": embed_anything(backbone),
        }
        return {key: backbone.logit_scale * text for key, text in texts.items()}

    def backbone(self, model: str) -> Backbone:
        return _backbone(model, self.cache)


@cache
def _backbone(model: str, folder: Path) -> Backbone:
    return load_backbone(model, "cpu", folder)


@cache
def _companion(folder: Path) -> Companion:
    return load_companion(torch.device("cpu"), folder)


def _frame(photo: Path, chance: np.random.Generator) -> bytes:
    pixels = np.asarray(Image.open(photo).convert("RGB"))
    top, left = chance.integers(0, 5, 2)
    pixels = pixels[top : top - 5, left : left - 5] * chance.uniform(0.95, 1.05)
    noisy = (pixels + chance.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
    Image.fromarray(noisy).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
