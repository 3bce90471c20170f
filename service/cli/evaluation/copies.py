"""Finds the images that are examples in another file. Scoring those would measure memory."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clipshift.service.errors import ServiceError
from clipshift.service.images import decoding
from clipshift.service.images.files import read_image_file
from clipshift.service.jobs import Preprocessing

# Small enough that resizing and compression hardly show.
THUMBNAIL = Preprocessing(16, 16, "bilinear", "squash", 0)
# A copy differs from its original by at most this many levels, plus this share of its contrast.
NOISE, CONTRAST_SHARE = 3, 0.1
# From a fixed camera, or of open sea, all images are that alike. So a copy must also be much nearer
# to its original than to its neighbour of this rank, which leaves room for a few more copies.
NEIGHBOUR, NEARER = 6, 0.4


def copies_of(examples: Sequence[Path], images: Sequence[Path]) -> set[Path]:
    """Those of `images` that are one of `examples`: as it is, saved again or resized."""
    if not examples:
        return set()
    paths = list(dict.fromkeys([*examples, *images]))
    with ThreadPoolExecutor() as pool:
        found = zip(paths, pool.map(_thumbnail, paths), strict=True)
        thumbnails = {path: pixels for path, pixels in found if pixels}
    originals = _Thumbnails({thumbnails[path] for path in examples if path in thumbnails})
    everything = _Thumbnails(set(thumbnails.values()))

    def is_copy(pixels: bytes) -> bool:
        values = np.frombuffer(pixels, np.uint8).astype(float)
        contrast = values.reshape(-1, 3).std(axis=0).mean()
        nearest = originals.distances(values).min(initial=np.inf)
        if nearest > min(
            NOISE + CONTRAST_SHARE * contrast, contrast
        ):  # blank images all look alike
            return False
        neighbours = np.sort(everything.distances(values))
        return len(neighbours) <= NEIGHBOUR or nearest <= NEARER * neighbours[NEIGHBOUR]

    return {path for path in images if path in thumbnails and is_copy(thumbnails[path])}


def _thumbnail(path: Path) -> bytes | None:
    try:
        return decoding.decode(read_image_file(path), THUMBNAIL).pixels
    except ServiceError:  # the replay reports it
        return None


class _Thumbnails:
    def __init__(self, thumbnails: set[bytes]) -> None:
        values = np.frombuffer(b"".join(thumbnails), np.uint8)
        self._rows = values.reshape(-1, THUMBNAIL.height * THUMBNAIL.width * 3).astype(float)
        self._squares = np.square(self._rows).sum(axis=1)

    def distances(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """The root of the mean squared difference from each."""
        return np.sqrt((self._squares - 2 * (self._rows @ values) + values @ values) / len(values))
