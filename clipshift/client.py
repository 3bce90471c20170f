"""The tasks of a server, or of an engine in this process."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from clipshift._handle import given
from clipshift.errors import Conflict, Error
from clipshift.task import Classes, Task, rank, read_snapshot, spec_of

if TYPE_CHECKING:
    from clipshift._connection import Connection
    from clipshift._images import ImageLike, StrPath
    from clipshift.results import Candidate
    from clipshift.service.api.schema import ClassesRead, Health, Readiness, TaskSummary

IMPORTED = "imported"  # the snapshot that a task was made from


class Client:
    """From `clipshift.connect` or `clipshift.local`. Threads may share one."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """A local engine stops, and frees its `data_dir`. The end of the program does the same."""
        self._connection.close()

    def create_task(
        self,
        id: str | None = None,
        classes: Classes | None = None,
        *,
        template: str | Sequence[str] | None = None,
        method: str | None = None,
        model: str | None = None,
        options: Mapping[str, Any] | None = None,
        states: Sequence[str] | None = None,
        objects: Sequence[str] | None = None,
    ) -> Task:
        """Repeating the call gives the same task, with all that it has learned."""
        words = given(classes=classes, template=template, states=states, objects=objects)
        body = words | given(id=id, method=method, model=model, options=options)
        return Task(self._connection, self._connection.json("POST", "tasks", body=body)["id"])

    def create_task_from_snapshot(self, id: str, path: StrPath) -> Task:
        """A new task that is what the snapshot was. The file stays in it, as "imported"."""
        spec = spec_of(read_snapshot(path))
        # Any task of that model will do, since restoring replaces all the rest.
        body = {"id": id, "classes": ["empty"], "method": "zero_shot", "model": spec.get("model")}
        if self._connection.request("POST", "tasks", body=body).status_code != 201:
            raise Conflict("task_exists", f"Task {id!r} exists. Choose another id.")
        task = Task(self._connection, id)
        try:
            task.import_snapshot(IMPORTED, path)
            task.delete_snapshot(task.restore(IMPORTED)["backup"])
        except BaseException:
            with contextlib.suppress(Error):
                task.delete()
            raise
        return task

    def task(self, id: str) -> Task:
        task = Task(self._connection, id)
        task.status()  # so that a wrong id shows here
        return task

    def tasks(self) -> list[TaskSummary]:
        return self._connection.json("GET", "tasks")["tasks"]

    def read_classes(self, text: str, filename: str | None = None) -> ClassesRead:
        """The classes that a list, a table, or JSON or YAML text means."""
        return self._connection.json("POST", "classes", body=given(text=text, filename=filename))

    def rank(
        self,
        image: ImageLike,
        labels: Sequence[str],
        *,
        template: str | None = None,
        model: str | None = None,
    ) -> list[Candidate]:
        """Plain zero-shot scores for any labels, best first, with no task."""
        parameters = given(candidate_labels=labels, hypothesis_template=template)
        return rank(self._connection, ["hf"], image, parameters, given(model=model))

    def health(self) -> Health:
        return self._connection.json("GET", "healthz")

    def ready(self) -> Readiness:
        """Waits, as any call does, for a worker that is still loading its model."""
        return self._connection.json("GET", "readyz")

    def metrics(self) -> str:
        """In Prometheus's text format."""
        return self._connection.request("GET", "metrics").text
