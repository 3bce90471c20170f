"""A picture whose header has been read, and nothing more."""

from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True)
class Source:
    size: tuple[int, int]  # as stored, at full size
    memory: int  # bytes at the peak of decoding, up to the resize
    load: Callable[[], Image.Image]  # 8 bits a sample, with the file's metadata in `info`
    reduction: int = 1  # how many times smaller the loaded image is

    @property
    def pixels(self) -> int:
        return self.size[0] * self.size[1]


def memory_of_samples(size: tuple[int, int], bytes_a_pixel: int) -> int:
    """Deep samples are held twice while they are unpacked, and the 8-bit image after that."""
    return size[0] * size[1] * max(9, 2 * bytes_a_pixel + 4)
