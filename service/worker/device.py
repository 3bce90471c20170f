"""Turn-taking on the device, between answering and learning."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

IDLE = 0.25  # seconds without a request after which the learner need not wait out its rest


class Interrupted(Exception):
    """The update under way is void."""


class Device:
    """Requests go first. A slice of learning that made one wait earns the learner a rest, sized
    so that it takes at most `learner_share` of a busy device, and is never starved."""

    def __init__(self, learner_share: float) -> None:
        self._rest_per_second = (1 - learner_share) / learner_share
        self._changed = threading.Condition()
        self._wanted = False  # a request has the device or waits for it
        self._learning = False
        self._learner_is_next = False
        self._closed = False
        self._last_answer = self._slice_start = self._rest_until = 0.0

    @contextmanager
    def answering(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._learner_is_next)
            self._wanted = True
            self._changed.wait_for(lambda: not self._learning)
        try:
            yield
        finally:
            with self._changed:
                self._wanted, self._last_answer = False, time.monotonic()
                self._changed.notify_all()

    @contextmanager
    def learning(self) -> Iterator[None]:
        self._start_slice()
        try:
            yield
        finally:
            self._end_slice()

    def pause(self) -> None:
        """Inside `learning`: give way if a request is waiting."""
        if self._closed:
            raise Interrupted
        if self._wanted:
            self._end_slice()
            self._start_slice()
        else:
            self._slice_start = time.monotonic()

    def close(self) -> None:
        """End the learner's update at its next pause."""
        self._closed = True

    def _start_slice(self) -> None:
        with self._changed:
            while (now := time.monotonic()) < self._rest_until:
                if not self._wanted and now - self._last_answer >= IDLE:
                    break
                self._changed.wait(min(IDLE / 4, self._rest_until - now))
            self._learner_is_next = True
            self._changed.wait_for(lambda: not self._wanted)
            self._learner_is_next, self._learning = False, True
            self._slice_start = time.monotonic()
            self._changed.notify_all()

    def _end_slice(self) -> None:
        with self._changed:
            now, self._learning = time.monotonic(), False
            if self._wanted:
                self._rest_until = now + self._rest_per_second * (now - self._slice_start)
            self._changed.notify_all()
