"""One task: its classes, and what has been learned about them."""

from __future__ import annotations

import base64
import math
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from clipshift import _images
from clipshift._handle import given
from clipshift._labelling import Labelling
from clipshift.errors import error_for, invalid, translated
from clipshift.results import Candidate, Result
from clipshift.service.drafts import check_writable, replacing

if TYPE_CHECKING:
    from clipshift._connection import Connection
    from clipshift._images import File, ImageLike, StrPath
    from clipshift.service.api.schema import RestoredTask, TaskReply
    from clipshift.service.results import SnapshotInfo

type Classes = Sequence[str | Mapping[str, Any]]

SHORT_WAIT = 20  # seconds, after which no proxy has cut a request off yet


class Task(Labelling):
    """A handle that holds nothing but the id. Methods that change the task return its status."""

    def classify(
        self,
        images: ImageLike | Iterable[ImageLike],
        *,
        adapt: Literal["background", "before", "off"] = "background",
        top_k: int = 5,
        snapshot: str | None = None,
        explain: bool = False,
    ) -> list[Result]:
        """One result for each image, in order. A bad image fails alone, and has an `error`."""
        images = _images.several(images)
        fields = given(task=self.id, adapt=adapt, top_k=top_k, snapshot=snapshot, explain=explain)
        fields = {name: str(value) for name, value in fields.items()}

        def send(batches: Iterable[Sequence[File]], **changed: str) -> list[dict[str, Any]]:
            return [r for b in batches for r in self._upload(["classify"], b, fields | changed)]

        if adapt != "before":
            return [*map(Result.of, send(_images.batches(images)))]
        if len(batches := list(_images.batches(images))) <= 1:
            return [*map(Result.of, send(batches))]
        send(batches, adapt="background")  # all are learned from before any is answered
        self.adapt()
        return [*map(Result.of, send(batches, adapt="off"))]

    def rank(self, image: ImageLike, labels: Sequence[str] | None = None) -> list[Candidate]:
        """Every class's score, best first; or as if `labels` were the only classes."""
        path = ["tasks", self.id, "hf"]
        return rank(self._connection, path, image, given(candidate_labels=labels), {})

    def status(self) -> TaskReply:
        return self._ask("GET")

    def adapt(self, wait: float | None = None) -> TaskReply:
        """Wait for the learning that is due now, or for `wait` seconds if that is sooner."""
        if wait is not None and not (isinstance(wait, int | float) and wait >= 0):
            raise invalid("wait must be a number of seconds, or None.")
        deadline = time.monotonic() + (math.inf if wait is None else wait)
        while True:
            left = max(0, deadline - time.monotonic())
            path, query = ("tasks", self.id, "adapt"), {"wait": min(left, SHORT_WAIT)}
            response = self._connection.request("POST", *path, params=query)
            if response.status_code == 200 or left <= SHORT_WAIT:
                return response.json()

    def change(
        self,
        classes: Classes | None = None,
        *,
        template: str | Sequence[str] | None = None,
        merge: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
        frozen: bool | None = None,
    ) -> TaskReply:
        """`classes` is the whole new list. `merge` moves labels from old class ids to new ones."""
        words = given(classes=classes, template=template, merge=merge)
        return self._ask("PATCH", body=words | given(options=options, frozen=frozen))

    def reset(self) -> TaskReply:
        """Go back to zero-shot and empty the stream buffer. Labels and snapshots stay."""
        return self._ask("POST", "reset")

    def delete(self) -> None:
        """With its labels and snapshots."""
        self._connection.request("DELETE", "tasks", self.id)

    def save(self, path: StrPath) -> None:
        """Finish the learning that is due, and write the task to a file for `clipshift.load`."""
        with translated():
            check_writable(_as_path(path))
        self.adapt()
        name = self.take_snapshot(f"saving-{uuid.uuid4().hex[:8]}")["name"]
        try:
            self.download_snapshot(name, path)
        finally:
            self.delete_snapshot(name)

    def snapshots(self) -> list[SnapshotInfo]:
        return self._ask("GET", "snapshots")["snapshots"]

    def take_snapshot(self, name: str) -> SnapshotInfo:
        return self._ask("POST", "snapshots", body={"name": name})

    def download_snapshot(self, name: str, path: StrPath) -> None:
        with translated(), replacing(_as_path(path)) as draft:
            response = self._connection.request("GET", "tasks", self.id, "snapshots", name)
            draft.write_bytes(response.content)

    def import_snapshot(self, name: str, path: StrPath) -> SnapshotInfo:
        """Store a snapshot's file in this task. Restore it to answer with it."""
        headers = {"Content-Type": "application/octet-stream"}
        return self._ask("PUT", "snapshots", name, content=read_snapshot(path), headers=headers)

    def restore(self, name: str, *, keep_labels: bool = False) -> RestoredTask:
        """Make the task what the snapshot was. What it replaces is kept as the reply's `backup`."""
        return self._ask("POST", "snapshots", name, "restore", params={"keep_labels": keep_labels})

    def delete_snapshot(self, name: str) -> None:
        self._connection.request("DELETE", "tasks", self.id, "snapshots", name)


def rank(
    connection: Connection,
    path: Sequence[str],
    image: ImageLike,
    parameters: Mapping[str, Any],
    query: Mapping[str, Any],
) -> list[Candidate]:
    ((file,),) = _images.batches(_images.several([image]))
    if file.error:
        raise error_for(file.error.code, file.error.message)
    body = {"inputs": base64.b64encode(file.content).decode(), "parameters": parameters}
    return msgspec.convert(connection.json("POST", *path, body=body, params=query), list[Candidate])


def read_snapshot(path: StrPath) -> bytes:
    with translated():
        return _as_path(path).read_bytes()


def spec_of(snapshot: bytes) -> dict[str, Any]:
    """The task that a snapshot's file describes, read with no torch."""
    try:
        header = msgspec.json.decode(snapshot[8 : 8 + int.from_bytes(snapshot[:8], "little")])
        return msgspec.json.decode(header["__metadata__"]["spec"], type=dict[str, Any])
    except (ValueError, LookupError, TypeError) as error:
        raise error_for("invalid_snapshot", "This file is not a clipshift snapshot.") from error


def _as_path(path: StrPath) -> Path:
    try:
        return Path(path).expanduser()
    except TypeError as error:
        raise invalid(f"Give the path of a file, not a {type(path).__name__}.") from error
