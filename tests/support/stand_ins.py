"""Servers and local engines on the stand-in model, and pictures that it can tell apart."""

import contextlib
import random
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks import stand_in
from tests.support.photos import encoded

CODES = ["A7", "B2", "C9"]


@contextlib.contextmanager
def standing_in():
    """Whichever model or companion this process asks for, it gets the stand-in's."""
    backbone, models = stand_in.backbone(), "clipshift.service.worker.models"
    with (
        mock.patch(f"{models}.shared_backbone", lambda *_: backbone),
        mock.patch(f"{models}.Models.companion", lambda _: stand_in.COMPANION),
    ):
        yield backbone


def picture(number, size=(48, 48)):
    """A file of the class `code_of(number)`: that class's pattern under noise of its own."""
    pattern, noise = (
        np.frombuffer(random.Random(seed).randbytes(8 * 8 * 3), np.uint8).reshape(8, 8, 3)
        for seed in (code_of(number), number)
    )
    pixels = (0.6 * pattern + 0.4 * noise).astype(np.uint8)
    return encoded(Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST), "PNG")


def code_of(number):
    return CODES[number % len(CODES)]


def write_pictures(folder, numbers):
    """As `folder`/<class>/<number>.png."""
    paths = [folder / code_of(number) / f"{number}.png" for number in numbers]
    for number, path in zip(numbers, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture(number))
    return paths
