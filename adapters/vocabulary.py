"""A task's classes as its model reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.core.features import Feature
from clipshift.adapters.encoders import Backbone
from clipshift.adapters.errors import InvalidTask


def no_other_model(name: str) -> Backbone:
    raise InvalidTask(f"The model {name!r} is not loaded.")


def no_companion() -> Feature:
    raise InvalidTask("The companion is not loaded.")


@dataclass(frozen=True, eq=False)
class Vocabulary:
    backbone: Backbone
    ids: Sequence[str]
    names: Sequence[str]
    descriptions: Sequence[Sequence[str]]  # any number per class
    templates: Sequence[str]
    zero_shot: Tensor  # [C, d] unit class embeddings from the templates
    pairs: Sequence[tuple[str, str]] = ()  # each class's state and object, if it is made of them
    find_model: Callable[[str], Backbone] = no_other_model  # for teachers
    companion: Callable[[], Feature] = no_companion  # loads it on first use

    @property
    def wording(self) -> list[list[object]]:
        """Equal for two vocabularies in which each place has the same class, in the same words."""
        return [list(part) for part in (self.ids, self.names, self.templates, self.descriptions)]

    def logits(self, images: Tensor, classes: Tensor | None = None) -> Tensor:
        """CLIP's logits [..., C] for images [..., d]; zero-shot unless `classes` are given."""
        classes = self.zero_shot if classes is None else classes
        return self.backbone.logit_scale * (images @ classes.mT)


def fill(template: str, name: str) -> str:
    return template.replace("{}", name.replace("_", " "))


def embed_names(backbone: Backbone, names: Sequence[str], templates: Sequence[str]) -> Tensor:
    """Unit class embeddings [C, d], averaged over the templates."""
    texts = [fill(template, name) for template in templates for name in names]
    return F.normalize(backbone.text.embed(texts).unflatten(0, (len(templates), -1)).mean(0))


def check_readable(
    backbone: Backbone, names: Sequence[str], descriptions: Sequence[Sequence[str]]
) -> None:
    """Refuse classes that the tokenizer would cut short, drop or make the same."""
    readings: dict[tuple[int, ...], str] = {}
    for name, sentences in zip(names, descriptions, strict=True):
        reading = tuple(backbone.text.words(fill("{}", name)))
        if not reading:
            raise InvalidTask(f"The model reads nothing in the class name {name!r}.")
        if reading in readings:
            raise InvalidTask(
                f"The model reads the class names {readings[reading]!r} and {name!r} as the same."
            )
        readings[reading] = name
        for sentence in sentences:
            backbone.text.row(sentence)
