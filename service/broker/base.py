from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol


class Lane(StrEnum):
    """Separate queues, so that registering a thousand classes holds up no image or label."""

    IMAGES = "images"
    LABELS = "labels"
    CONTROL = "control"


class Pool(StrEnum):
    """Pictures in memory. Each kind has its own budget, so that none pushes out another."""

    INPUTS = "pixels"  # as a model sees them
    PASSING = "thumbnails"  # of the stream
    CHOSEN = "chosen"  # thumbnails of images that are labelled, or were suggested


@dataclass(frozen=True)
class Delivery:
    lane: Lane
    body: bytes
    receipt: object  # the back end's way to find the caller
    attempt: int = 1  # above 1 when earlier workers died holding the job


class Broker(Protocol):
    def submit(self, lane: Lane, body: bytes) -> Future[bytes]:
        """Queue a job. Cancelling the future withdraws it."""

    def take(self, lane: Lane, worker: str, wait: float) -> Delivery | None:
        """The oldest job, waiting up to `wait` seconds for one.

        Any number of threads may take for one worker, and each must reply to all that it takes.
        If this fails, the job that it may have been given comes again.
        """

    def reply(self, delivery: Delivery, body: bytes) -> None:
        """Never fails: a reply that cannot be sent now is sent later."""

    def depth(self, lane: Lane) -> int:
        """Jobs that have not been answered yet."""

    def announce(self, worker: str, info: bytes) -> None:
        """Declare this process's worker alive. It must do so every second or so."""

    def retire(self, worker: str) -> None: ...

    def workers(self) -> dict[str, bytes]: ...

    def keep_pixels(
        self, pixels: Mapping[str, bytes], budget: int, pool: Pool = Pool.INPUTS
    ) -> None:
        """Remember pixels, forgetting the oldest beyond `budget` bytes."""

    def pixels(self, keys: Iterable[str], pool: Pool = Pool.INPUTS) -> dict[str, bytes]: ...

    def has_pixels(self, keys: Iterable[str], pool: Pool) -> set[str]:
        """Those of the keys that `pixels` would find."""

    def drop_pixels(self, prefix: str, pool: Pool = Pool.INPUTS) -> None: ...

    def close(self) -> None: ...
