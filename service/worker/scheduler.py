"""Turn-taking on the device, between answering and learning."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from clipshift.adapters.pausing import Interrupted

NICENESS = 10  # leaves a thread a tenth of any core that another wants


def yield_to_other_threads() -> None:
    """For good, in the calling thread and those that torch starts for it."""
    if sys.platform == "linux":  # elsewhere a priority belongs to the whole process
        with suppress(PermissionError):  # some sandboxes forbid it
            os.nice(NICENESS)


class Scheduler:
    """The learner has all of an idle device, and `learner_share` of a busy one.

    After each batch the learner gets a turn in proportion to it. The next batch starts when that
    turn is up, however long the learner takes to reach a pause, so latency does not grow with the
    task. Until then the two overlap, and the learner's low priority keeps it out of the way.
    """

    def __init__(self, learner_share: float) -> None:
        self._turn_per_second = learner_share / (1 - learner_share)
        self._changed = threading.Condition()
        self._answering = self._learning = self._closed = False
        self._turn_ends = 0.0

    @contextmanager
    def answering(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._learning, self._turn_ends - time.monotonic())
            self._answering, started = True, time.monotonic()
        try:
            yield
        finally:
            with self._changed:
                self._answering, ended = False, time.monotonic()
                self._turn_ends = ended + self._turn_per_second * (ended - started)
                self._changed.notify_all()

    @contextmanager
    def learning(self) -> Iterator[None]:
        try:
            self._learning = True
            self._give_way()
            yield
        finally:
            with self._changed:
                self._learning = False
                self._changed.notify_all()

    def pause(self) -> None:
        """Inside `learning`: wait while a batch is being answered."""
        if self._closed:
            raise Interrupted
        self._give_way()

    def close(self) -> None:
        """End the learner's update at its next pause."""
        self._closed = True

    def _give_way(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._answering)
