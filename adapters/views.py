"""Further looks at an image, beyond the one that answered it."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter
from torch import Tensor

from clipshift.adapters.encoders import Backbone

Augmentation = Callable[[Image.Image, random.Random], Image.Image]


@dataclass(frozen=True)
class Views:
    """A feature: `count` draws of `augment`, encoded by `backbone` and laid side by side."""

    name: str
    backbone: Backbone
    augment: Augmentation
    count: int
    stored: bool = True

    @property
    def width(self) -> int:
        return self.count * self.backbone.width

    @property
    def batch_size(self) -> int:
        return max(1, self.backbone.image.batch_size // self.count)

    def encode(self, image_ids: Sequence[str], pixels: Tensor) -> Tensor:
        rendered = [
            np.asarray(view)
            for image_id, image in zip(image_ids, pixels.numpy(), strict=True)
            for view in self.render(image_id, Image.fromarray(image))
        ]
        return self.backbone.image(torch.from_numpy(np.stack(rendered))).view(-1, self.width)

    def render(self, image_id: str, image: Image.Image) -> list[Image.Image]:
        # Seeded by the image, so that every worker and every replay sees the same views.
        chance = random.Random(f"{self.name}/{image_id}")
        height, width = self.backbone.image.size
        drawn = (self.augment(image, chance) for _ in range(self.count))
        return [view.resize((width, height), Image.Resampling.BICUBIC) for view in drawn]


def or_plain(views: Tensor, plain: Tensor) -> Tensor:
    """[n, count * d] as [n, count, d], with the plain embedding [n, d] where pixels were gone."""
    views = views.unflatten(1, (-1, plain.shape[1]))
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
