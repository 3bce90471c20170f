"""The memory that decoding may take in one process, however many threads ask for it."""

import ctypes
import platform
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from clipshift.service import limits

WORTH_RETURNING = 64 * limits.MB
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class Lane:
    """Images of like size take turns. One that needs more than the lane's memory goes alone."""

    def __init__(self, most_pixels: int, memory: int) -> None:
        self.most_pixels, self._memory, self._taken = most_pixels, memory, 0
        self._waiting: deque[object] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def taking(self, memory: int) -> Iterator[None]:
        memory, turn = min(memory, self._memory), object()
        with self._changed:
            self._waiting.append(turn)
            try:
                self._changed.wait_for(
                    lambda: self._waiting[0] is turn and self._taken + memory <= self._memory
                )
            finally:
                self._waiting.remove(turn)
                self._changed.notify_all()
            self._taken += memory
        try:
            yield
        finally:
            # glibc keeps what a thread frees for that thread, so each would hold its own peak.
            if _GLIBC and memory >= WORTH_RETURNING:
                _GLIBC.malloc_trim(0)
            with self._changed:
                self._taken -= memory
                self._changed.notify_all()


# Each size has memory of its own, so that an image never waits for much larger ones.
LANES = (
    Lane(2_500_000, 128 * limits.MB),  # web images and video frames
    Lane(26_000_000, 384 * limits.MB),  # photos
    Lane(limits.IMAGE_PIXELS, 1280 * limits.MB),  # scans and maps
)


def lane_for(pixels: int) -> Lane:
    return next(lane for lane in LANES if pixels <= lane.most_pixels)
