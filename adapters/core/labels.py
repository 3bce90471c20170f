"""What a user says about an image, and how much a task has been given. Needs no torch."""

from msgspec import Struct

UNLABELLED = -1
BACKGROUND = -2  # the user says that the image fits no class


class Label(Struct, frozen=True):
    label: str | None  # a class id, or None for background
    holdout: bool = False


class Progress(Struct, frozen=True):
    """Two counters that pace learning in place of time. An update is due when they have moved."""

    images: int = 0  # taken into the buffer since the last reset
    labels: int = 0  # given, changed or removed

    @property
    def total(self) -> int:
        return self.images + self.labels

    def plus(self, images: int = 0, labels: int = 0) -> Progress:
        return Progress(self.images + images, self.labels + labels)
