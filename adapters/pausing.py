"""Long calculations call `pause` between slices, which lets waiting requests have the device."""

from collections.abc import Callable

Pause = Callable[[], None]


class Interrupted(Exception):
    """Raised by a pause: the work under way is no longer wanted."""


def never_pause() -> None:
    pass
