"""Real photographs that need no download: those that scikit-image ships."""

import io
import random
from importlib.resources import files

from PIL import Image

from clipshift.adapters.views import crop_and_flip

FILES = {"cat": "chelsea.png", "coffee": "coffee.png", "rocket": "rocket.jpg"}
FILES |= {"astronaut": "astronaut.png", "motorcycle": "motorcycle_left.png"}
CLASSES = list(FILES)


def photo(name):
    return Image.open(files("skimage") / "data" / FILES[name]).convert("RGB")


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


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
