"""Labelling with no server. The library's cache of embeddings lets a second run skip encoding."""

from collections.abc import Sequence

from clipshift.service import jobs
from clipshift.service.cli.labelling.passes import TOP
from clipshift.service.cli.local.replay import Bench
from clipshift.service.results import Answer, Status
from clipshift.service.settings import Settings
from clipshift.service.spec import TaskSpec
from clipshift.service.worker.engine import load_models


class LocalLabeller:
    def __init__(self, settings: Settings, spec: TaskSpec) -> None:
        bench = Bench(settings, load_models(settings))
        self._task, self.load = bench.task(spec), bench.library.load

    def begin(self, images: Sequence[jobs.Image]) -> int:
        return self.status()["buffer"]["capacity"]

    def learn(self, batch: Sequence[jobs.Image]) -> None:
        self._task.stream(batch, len(batch))

    def answer(self, batch: Sequence[jobs.Image]) -> list[Answer]:
        return self._task.classify(batch, learn=False, top_k=TOP)

    def status(self) -> Status:
        return self._task.status

    def finish(self) -> None:
        """The task lives in memory, so there is nothing to clear away."""
