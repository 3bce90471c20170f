"""Further looks at an image, beyond the one that answered it."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from PIL import Image, ImageEnhance, ImageFilter
from torch import Tensor

from clipshift.adapters.encoders import Backbone

Augmentation = Callable[[Image.Image, random.Random], Image.Image]


@dataclass(frozen=True)
class Views:
    """`count` draws of `augment`, encoded by `backbone`."""

    name: str  # the key under which embeddings are stored, so a new recipe needs a new name
    backbone: Backbone
    augment: Augmentation
    count: int
    stored: bool = True  # false for views that are used once

    def render(self, image_id: str, image: Image.Image) -> list[Image.Image]:
        # Seeded by the image, so that every worker and every replay sees the same views.
        chance = random.Random(f"{self.name}/{image_id}")
        height, width = self.backbone.image.size
        drawn = (self.augment(image, chance) for _ in range(self.count))
        return [view.resize((width, height), Image.Resampling.BICUBIC) for view in drawn]


def or_plain(views: Tensor, plain: Tensor) -> Tensor:
    """[n, count, d], with an image's own embedding [n, d] standing in where its pixels are gone."""
    return torch.where(views.any(-1, keepdim=True), views, plain[:, None])


def unchanged(image: Image.Image, chance: random.Random) -> Image.Image:
    return image


def crop_and_flip(image: Image.Image, chance: random.Random, min_area: float) -> Image.Image:
    area, aspect = chance.uniform(min_area, 1), (4 / 3) ** chance.uniform(-1, 1)
    width = round(image.width * min(1, math.sqrt(area * aspect)))
    height = round(image.height * min(1, math.sqrt(area / aspect)))
    left, top = chance.randint(0, image.width - width), chance.randint(0, image.height - height)
    image = image.crop((left, top, left + width, top + height))
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if chance.random() < 0.5 else image


def gentle(image: Image.Image, chance: random.Random) -> Image.Image:
    """A crop, a flip and a change of light. Hue stays, since colour may be what names a class."""
    image = crop_and_flip(image, chance, min_area=0.6)
    for enhance in (ImageEnhance.Brightness, ImageEnhance.Contrast):
        image = enhance(image).enhance(chance.uniform(0.8, 1.2))
    return image


def random_crop(image: Image.Image, chance: random.Random) -> Image.Image:
    """The training view of CoOp, CoCoOp and UPL."""
    return crop_and_flip(image, chance, min_area=0.08)


def simclr(image: Image.Image, chance: random.Random) -> Image.Image:
    image = random_crop(image, chance).resize(image.size, Image.Resampling.BICUBIC)
    if chance.random() < 0.8:
        for enhance in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhance(image).enhance(chance.uniform(0.2, 1.8))
        hue, *rest = image.convert("HSV").split()
        turn = round(256 * chance.uniform(-0.2, 0.2))
        image = Image.merge("HSV", [hue.point(lambda h: (h + turn) % 256), *rest]).convert("RGB")
    if chance.random() < 0.2:
        image = image.convert("L").convert("RGB")
    blur = ImageFilter.GaussianBlur(chance.uniform(0.1, 2))
    return image.filter(blur) if chance.random() < 0.5 else image
