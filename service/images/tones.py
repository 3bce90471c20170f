"""From more than 8 bits a sample to 8. Few such files say which value is black and which white."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Samples = NDArray[Any]

USUAL_WHITES = {"f": (1, 255, 65535), "i": (1, 255, 1023, 4095, 16383, 65535)}
# The share of a usual range that a picture must span to be taken for one that was exposed for it.
# In grey, a narrow span is a sensor's reading. In colour, it is more likely fog.
GREY_SPAN, COLOUR_SPAN = 1 / 4, 1 / 16
UNDERSHOOT = 0.05  # what filters leave below black
STRAYS = 0.1  # percent of the samples at each end, such as dead and hot pixels
SAMPLED_PIXELS = 2**18
BAND_PIXELS = 2**20  # converted at a time, which keeps the floats of a large picture small


def to_8_bits(samples: Samples, mode: str, white_is_zero: bool = False) -> Image.Image:
    """`samples` are [height, width, bands], in the order of Pillow's `mode`. Others are ignored."""
    colours, has_alpha = 1 if mode.startswith("L") else 3, mode[-1] in "Aa"
    height, width, _ = samples.shape
    step = math.ceil(math.sqrt(height * width / SAMPLED_PIXELS))
    sampled = samples[::step, ::step]
    shown = sampled[sampled[..., colours] > 0] if has_alpha else sampled
    black, white = _levels(shown[..., :colours], GREY_SPAN if colours == 1 else COLOUR_SPAN)
    if white_is_zero:
        black, white = white, black
    opaque = _usual_white(sampled[..., colours].max(), samples.dtype) if has_alpha else 1
    image, rows = Image.new(mode, (width, height)), max(1, BAND_PIXELS // width)
    for top in range(0, height, rows):
        band = samples[top : top + rows]
        scaled = _scale(band[..., :colours], black, white)
        if has_alpha:
            scaled = np.dstack([scaled, _scale(band[..., colours], 0, opaque)])
        image.paste(Image.frombytes(mode, (width, len(band)), scaled.tobytes()), (0, top))
    return image


def _levels(samples: Samples, least_span: float) -> tuple[float, float]:
    """Black and white: a usual range if the picture fits one, or else the picture's own."""
    if samples.dtype == np.uint8:
        return 0, 255
    values = _without_no_data(samples[np.isfinite(samples)].astype(float))
    if not values.size:
        return 0, 1
    low, high = np.percentile(values, [STRAYS, 100 - STRAYS])
    if low == high:
        low, high = values.min(), values.max()
    white = _usual_white(high, samples.dtype)
    fits = low >= -UNDERSHOOT * white and high - low >= least_span * white
    return (0, white) if fits or low == high else (low, high)


def _without_no_data(values: Samples) -> Samples:
    """Maps and sensors mark gaps with one value far from all others, such as -9999, or 0."""
    if not values.size:
        return values
    inner = values[(values > values.min()) & (values < values.max())]
    if not inner.size or not (far := 4 * np.ptp(inner)):
        return values
    return values[(values >= inner.min() - far) & (values <= inner.max() + far)]


def _usual_white(peak: float, kind: np.dtype[Any]) -> float:
    whites = USUAL_WHITES["f" if kind.kind == "f" else "i"]
    return next((white for white in whites if peak <= white), float(peak))


def _scale(samples: Samples, black: float, white: float) -> NDArray[np.uint8]:
    if (black, white) == (0, 65535) and samples.dtype == np.uint16 and samples.shape[-1] == 3:
        return (samples >> 8).astype(np.uint8)  # as Pillow, and so other CLIP pipelines, have it
    scaled = (samples.astype(float) - black) * (255 / (white - black))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
