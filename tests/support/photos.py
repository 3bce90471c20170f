"""Real photographs that need no download: those that scikit-image ships."""

import io
import random
import struct
import zlib
from importlib.resources import files

import numpy as np
import pillow_heif
import tifffile
from PIL import Image

from clipshift.adapters.views import crop_and_flip
from clipshift.service.images.decoding import decode
from clipshift.service.jobs import Preprocessing

pillow_heif.register_heif_opener()  # to save test files

FILES = {"cat": "chelsea.png", "coffee": "coffee.png", "rocket": "rocket.jpg"}
FILES |= {"astronaut": "astronaut.png", "motorcycle": "motorcycle_left.png"}
CLASSES = list(FILES)
CLIP = Preprocessing(224, 224, "bicubic", "shortest", 0)


def photo(name):
    return Image.open(files("skimage") / "data" / FILES[name]).convert("RGB")


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def tiff(samples, **options):
    options.setdefault("photometric", "rgb" if samples.ndim == 3 else "minisblack")
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def png_chunk(kind, content):
    return struct.pack(
        f">I4s{len(content)}sI", len(content), kind, content, zlib.crc32(kind + content)
    )


def jpeg(name, seed=None):
    """The photo as a file; with a seed, a crop of it that differs from other seeds'."""
    image = photo(name)
    if seed is not None:
        image = crop_and_flip(image, random.Random(seed), min_area=0.3)
    return encoded(image)


def stream(count, start=0):
    """`count` distinct files that go round the classes, beginning at place `start`."""
    return [jpeg(CLASSES[i % len(CLASSES)], seed=i) for i in range(start, start + count)]


def noise(seed, size=(64, 64)):
    return encoded(
        Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1])), "PNG"
    )


def pixels(data, recipe=CLIP):
    """What the model gets of a file."""
    return np.frombuffer(decode(data, recipe).pixels, np.uint8).reshape(224, 224, 3).astype(int)


def distance(data, other):
    return np.abs(pixels(data) - pixels(other)).mean()
