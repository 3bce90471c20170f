"""Turn-taking on the device, between answering and learning."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

IDLE = 0.25  # seconds without a request after which the learner's debts are forgiven


class Interrupted(Exception):
    """The update under way is void."""


class Device:
    """The learner has all of an idle device, and `learner_share` of a busy one.

    Each batch that is answered earns the learner credit, which it spends by keeping the next batch
    waiting. Credit cannot be saved up, so no request waits much longer than any other.
    """

    def __init__(self, learner_share: float) -> None:
        self._earned_per_second = learner_share / (1 - learner_share)
        self._changed = threading.Condition()
        self._wanted_since: float | None = None  # while a batch has the device or waits for it
        self._learning = self._learner_waits = self._closed = False
        self._credit = self._last_answer = 0.0

    @contextmanager
    def answering(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not (self._learner_waits and self._credit > 0))
            self._wanted_since = asked = time.monotonic()
            self._changed.wait_for(lambda: not self._learning)
            started = time.monotonic()
        try:
            yield
        finally:
            with self._changed:
                self._wanted_since, self._last_answer = None, time.monotonic()
                debt = min(0.0, self._credit - (started - asked))
                self._credit = debt + self._earned_per_second * (self._last_answer - started)
                self._changed.notify_all()

    @contextmanager
    def learning(self) -> Iterator[None]:
        self._take_turn()
        try:
            yield
        finally:
            self._end_turn()

    def pause(self) -> None:
        """Inside `learning`: give way if a batch has waited out the learner's credit."""
        if self._closed:
            raise Interrupted
        if (since := self._wanted_since) and time.monotonic() - since >= self._credit:
            self._end_turn()
            self._take_turn()

    def close(self) -> None:
        """End the learner's update at its next pause."""
        self._closed = True

    def _take_turn(self) -> None:
        with self._changed:
            self._learner_waits = True
            while self._wanted_since or (
                self._credit <= 0 and time.monotonic() - self._last_answer < IDLE
            ):
                self._changed.wait(IDLE / 4)
            self._credit = max(0.0, self._credit)
            self._learner_waits, self._learning = False, True
            self._changed.notify_all()

    def _end_turn(self) -> None:
        with self._changed:
            self._learning = False
            self._changed.notify_all()
