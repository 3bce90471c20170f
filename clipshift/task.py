"""One task: its classes, and what has been learned about them."""

from __future__ import annotations

import base64
import math
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import msgspec

from clipshift import _images
from clipshift.errors import error_for, invalid, translated
from clipshift.results import Candidate, Example, Result
from clipshift.service import limits
from clipshift.service.drafts import check_writable, replacing
from clipshift.service.images.files import identify

if TYPE_CHECKING:
    from clipshift._connection import Connection
    from clipshift._images import File, ImageLike, StrPath
    from clipshift.service.api.schema import RestoredTask, TaskReply
    from clipshift.service.results import SnapshotInfo

Classes: TypeAlias = Sequence[str | Mapping[str, Any]]

SHORT_WAIT = 20  # seconds, after which no proxy has cut a request off yet


class Task:
    """A handle that holds nothing but the id. Methods that change the task return its status."""

    def __init__(self, connection: Connection, id: str) -> None:
        self._connection, self.id = connection, id

    def __repr__(self) -> str:
        return f"Task({self.id!r})"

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

    def add_examples(
        self,
        images: ImageLike | Iterable[ImageLike],
        labels: str | Iterable[str | None] | None,
        *,
        holdout: bool = False,
    ) -> list[Example]:
        """`labels` has a class id for each image, or one for all. None means background.

        A `holdout` is measured on, and never learned from.
        """
        listed = list(_images.several(images))
        each = self._checked_labels(labels, listed)
        added: list[dict[str, Any]] = []
        for batch in _images.batches(listed):
            own = zip(batch, each[len(added) :], strict=False)
            sent = [label or "" for file, label in own if not file.error]
            fields = {"label": sent, "holdout": str(holdout)}
            added += self._upload(["tasks", self.id, "examples"], batch, fields)
        return [*map(Example.of, added)]

    def feedback(self, image_id: str, label: str | None, *, holdout: bool | None = None) -> Example:
        """Label an image that the task has classified and still holds."""
        body = {"image_id": image_id, "label": label, "holdout": holdout}
        return Example.of(self._ask("POST", "feedback", body=body))

    def examples(self) -> list[Example]:
        return [*map(Example.of, self._ask("GET", "examples")["examples"])]

    def forget(self, image_id: str) -> list[str]:
        """Forget an image and its label. Returns the snapshots that still hold it."""
        return self._ask("DELETE", "images", image_id)["snapshots"]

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

    def _ask(self, method: str, *path: str, **options: Any) -> Any:
        return self._connection.json(method, "tasks", self.id, *path, **options)

    def _upload(
        self, path: Sequence[str], batch: Sequence[File], fields: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """The reply's result for each file that could be read, and a failure for each other."""
        readable = [file for file in batch if not file.error]
        files = [("images", (file.name or "image", file.content)) for file in readable]
        reply = self._connection.json("POST", *path, data=fields, files=files) if files else {}
        results = iter(reply.get("results", []))
        return [
            file.failure() if file.error else next(results) | {"filename": file.name}
            for file in batch
        ]

    def _checked_labels(self, labels: Any, images: Sequence[ImageLike]) -> list[str | None]:
        """Before the first request, since a later one must not fail after it has been stored."""
        is_one = isinstance(labels, str) or not isinstance(labels, Iterable)
        each = [labels] * len(images) if is_one else list(labels)
        if len(each) != len(images):
            raise invalid(f"There are {len(images)} images and {len(each)} labels. Give one each.")
        class_ids = [entry["id"] for entry in self._ask("GET")["classes"]]
        known = set(class_ids)
        for label in each:
            if label is not None and not (isinstance(label, str) and label in known):
                raise invalid(f"No class has the id {label!r}. The ids begin {class_ids[:10]}.")
        if len(images) > _images.BATCH:
            held = {example.image_id for example in self.examples()}
            if len(held) + len(images) > limits.LABELS:  # some may be among those held
                files = (file for batch in _images.batches(images) for file in batch)
                held |= {identify(file.content) for file in files if not file.error}
                with translated():
                    limits.check_labels(len(held))
        return each


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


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


def _as_path(path: StrPath) -> Path:
    try:
        return Path(path).expanduser()
    except TypeError as error:
        raise invalid(f"Give the path of a file, not a {type(path).__name__}.") from error
