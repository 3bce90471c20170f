"""Labelled image sets as embeddings, encoded once and kept in a cache folder."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from clipshift.adapters.encoders import Backbone, load_backbone
from clipshift.adapters.methods.auto.text import embed_anything
from clipshift.adapters.vocabulary import embed_names
from clipshift.service.cli.files import plain
from clipshift.service.images.decoding import decode
from clipshift.service.worker import tensors
from clipshift.service.worker.task import describe_model

SCORED_MODELS = ("ViT-B-32", "SigLIP2-B-16")
MODELS = (*SCORED_MODELS, "ViT-B-16", "RN50")
SAMPLE = 300  # images of a set under the models that are there only for variety
SAMPLE_CLASSES = 16
BATCH = 32

# Besides a set's own. Each class costs a pass of the text tower, so large sets get the first two.
TEMPLATES = ("{}", "a close-up picture of the {}.", "an image showing {}", "this is {}, low quality")
FEW_CLASSES = 24
CATCH_ALLS = ("other", "something else", "miscellaneous", "unknown", "none of these")
CODES = [
    pattern.format(letter=letter, number=number)
    for pattern in ("class {number}", "type {letter}", "{letter}-{number}07", "SKU {number}4{letter}")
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


@dataclass(frozen=True)
class Library:
    data: Path  # a folder for each set, with task.json and test/<class>/
    cache: Path

    def sets(self) -> list[str]:
        return sorted(task.parent.name for task in self.data.glob("*/task.json"))

    def pool(self, name: str, model: str) -> Pool:
        task = json.loads((self.data / name / "task.json").read_text())
        own = self._kept(f"{model}.{name}", lambda: self._images(name, model))
        companion = self._kept(f"companion.{name}", lambda: self._companion(name))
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
        task = json.loads((self.data / name / "task.json").read_text())
        own = self._kept(f"{model}.{name}.words", lambda: self._wordings(task, model))
        return own | self._kept(f"{model}.words", lambda: self._common_words(model))

    def _kept(self, key: str, make: Callable[[], dict]) -> dict:
        if not (file := self.cache / f"{key}.pt").exists():
            print(f"encoding {key}", flush=True)
            self.cache.mkdir(parents=True, exist_ok=True)
            torch.save(make(), file)
        return torch.load(file)

    def _paths(self, name: str, sample: bool) -> list[Path]:
        folders, chance = sorted((self.data / name / "test").iterdir()), random.Random(0)
        if not sample:
            return [path for folder in folders for path in sorted(folder.iterdir())]
        folders = chance.sample(folders, min(len(folders), SAMPLE_CLASSES))
        paths = [path for folder in folders for path in sorted(folder.iterdir())]
        return chance.sample(paths, min(len(paths), SAMPLE))

    def _encode(
        self, name: str, paths: list[Path], model: str, tower: Callable[[Tensor], Tensor]
    ) -> dict:
        backbone, rows = self.backbone(model), []
        recipe = describe_model(backbone).preprocessing
        for start in range(0, len(paths), BATCH):
            pixels = [decode(p.read_bytes(), recipe).pixels for p in paths[start : start + BATCH]]
            rows.append(tower(tensors.from_bytes(pixels, torch.uint8, *backbone.image.size, 3)))
        names = [path.relative_to(self.data / name).as_posix() for path in paths]
        return {"paths": names, "images": torch.cat(rows)}

    def _images(self, name: str, model: str) -> dict:
        paths = self._paths(name, sample=model not in SCORED_MODELS)
        return self._encode(name, paths, model, self.backbone(model).image)

    def _companion(self, name: str) -> dict:
        from clipshift.adapters.encoders.companion import load_companion

        tower = load_companion("cpu", self.cache)
        return self._encode(name, self._paths(name, sample=False), MODELS[0], tower)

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
    return load_backbone(f"{model}+fast", "cpu", folder)
