"""AugMix (Hendrycks et al., 2020) at the low severity that PLID uses for an image's views."""

import random

import numpy as np
from PIL import Image, ImageOps

from clipshift.adapters.views import crop_and_flip

CHAINS = 3


def _distort(image: Image.Image, chance: random.Random) -> Image.Image:
    level = chance.uniform(0.1, 1)
    signed = level * chance.choice((-1, 1))

    def affine(*matrix: float) -> Image.Image:
        return image.transform(
            image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
        )

    operations = (
        lambda: ImageOps.autocontrast(image),
        lambda: ImageOps.equalize(image),
        lambda: ImageOps.posterize(image, 4),
        lambda: ImageOps.solarize(image, 256 - int(25.6 * level)),
        lambda: image.rotate(int(3 * signed), Image.Resampling.BILINEAR),
        lambda: affine(1, 0.03 * signed, 0, 0, 1, 0),
        lambda: affine(1, 0, 0, 0.03 * signed, 1, 0),
        lambda: affine(1, 0, int(image.width / 30 * signed), 0, 1, 0),
        lambda: affine(1, 0, 0, 0, 1, int(image.height / 30 * signed)),
    )
    return chance.choice(operations)()


def augmix(image: Image.Image, chance: random.Random) -> Image.Image:
    """A crop, blended with a few differently distorted copies of itself."""
    crop = crop_and_flip(image, chance, min_area=0.5)
    shares = [chance.expovariate(1) for _ in range(CHAINS)]  # a flat Dirichlet, once normalised
    chains = []
    for _ in range(CHAINS):
        chain = crop
        for _ in range(chance.randint(1, 3)):
            chain = _distort(chain, chance)
        chains.append(np.asarray(chain))
    mixed = np.average(np.stack(chains), axis=0, weights=shares).round().astype(np.uint8)
    return Image.blend(crop, Image.fromarray(mixed), chance.random())
