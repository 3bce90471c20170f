"""A picture for a person to label, made from the pixels that the model sees."""

import io

from PIL import Image

SIDE = 224
QUALITY = 80


def thumbnail(shown: Image.Image, shape: tuple[int, int]) -> bytes:
    """A JPEG with no metadata. `shape` gives a squashed picture its proportions back."""
    longest = min(SIDE, max(shown.size))
    width, height = (max(1, round(side * longest / max(shape))) for side in shape)
    shown.resize((width, height), Image.Resampling.BILINEAR).save(
        file := io.BytesIO(), "JPEG", quality=QUALITY
    )
    return file.getvalue()
