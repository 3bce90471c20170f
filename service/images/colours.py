"""Transparency and colour profiles, as a viewer applies them."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms, ImageFilter

from clipshift.service.images.tones import BAND_PIXELS

LOST_ON_WHITE = 208  # the brightness from which an outline hardly shows
SAMPLED_SIZE = 256, 256


def flatten(image: Image.Image) -> Image.Image:
    """Without transparency. Palettes go now too, since they resize badly."""
    if not image.has_transparency_data:
        return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")
    background = "black" if _is_lost_on_white(image) else "white"
    flat, rows = Image.new("RGB", image.size), max(1, BAND_PIXELS // image.width)
    for top in range(0, image.height, rows):  # in one piece, this takes four copies
        band = image.crop((0, top, image.width, top + rows)).convert("RGBA")
        flat.paste(Image.alpha_composite(Image.new("RGBA", band.size, background), band), (0, top))
    return flat


def _is_lost_on_white(image: Image.Image) -> bool:
    """Whether much of the drawing is nearly white, with no darker line around it."""
    sampled = image.resize(SAMPLED_SIZE, Image.Resampling.NEAREST).convert("RGBA")
    alpha, light = sampled.getchannel("A"), np.asarray(sampled.convert("L")) >= LOST_ON_WHITE
    solid = np.asarray(alpha).max() / 2
    drawn = np.asarray(alpha) > solid
    if not 0 < drawn.mean() < 0.95:  # a window with rounded corners shows on any background
        return False
    outline = drawn & (np.asarray(alpha.filter(ImageFilter.MinFilter())) <= solid)
    return bool(light[drawn].mean() > 1 / 3 and light[outline].mean() > 1 / 3)


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    if isinstance(profile, bytes) and (transform := _colour_transform(profile, image.mode)):
        return transform.apply(image)
    return image.convert("RGB")


@functools.lru_cache(maxsize=8)
def _colour_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if mode == "L" or "sRGB" in ImageCms.getProfileDescription(source):
            return None
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError:  # viewers, too, ignore a profile that they cannot use
        return None
