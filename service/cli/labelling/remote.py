"""Labelling on a server. A journal of finished requests lets an interrupted run pick up again."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from msgspec import json

from clipshift.service import jobs, limits
from clipshift.service.cli.common import InputError
from clipshift.service.cli.files import read_image_file
from clipshift.service.cli.labelling.passes import TOP, Loaded
from clipshift.service.cli.remote import Remote, task_path, wait_for_learning
from clipshift.service.errors import ServiceError
from clipshift.service.images import decoding
from clipshift.service.results import Answer, Status
from clipshift.service.spec import TaskSpec

_THUMBNAIL = jobs.Preprocessing(1, 1, "nearest", "squash", 0)
_PER_FILE = ("index", "filename", "image_id")


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.encode(parts)).hexdigest()[:16]


class _Journal:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path, self._db = path, sqlite3.connect(path, isolation_level=None)
        self._db.execute("CREATE TABLE IF NOT EXISTS steps (name PRIMARY KEY, result)")

    def once(self, name: str, step: Callable[[], Any]) -> Any:
        """The step's result, from an earlier run if that got so far."""
        if found := self._db.execute("SELECT result FROM steps WHERE name = ?", [name]).fetchone():
            return json.decode(found[0])
        result = step()
        self._db.execute("REPLACE INTO steps VALUES (?, ?)", [name, json.encode(result)])
        return result

    def clear(self) -> None:
        self._db.execute("DELETE FROM steps")

    def remove(self) -> None:
        self._db.close()
        self._path.unlink(missing_ok=True)


class RemoteLabeller:
    """With the id of an existing task, or with a spec from which it makes a task of its own."""

    def __init__(self, remote: Remote, task: str | TaskSpec, cache_dir: Path) -> None:
        self._remote, self._cache_dir = remote, cache_dir
        self._spec = task.model_dump() if isinstance(task, TaskSpec) else None
        self._task = task if isinstance(task, str) else ""  # its own is named after the images
        self._paths: dict[str, Path] = {}
        # A wrong address, key or task should show before a large folder is read.
        remote.json("GET", task_path(self._task) if self._task else "/tasks")

    def load(self, paths: Sequence[Path], advance: Callable[[int], None]) -> Iterator[Loaded]:
        with ThreadPoolExecutor(4) as pool:
            for image in pool.map(self._check, paths):
                yield image
                advance(1)

    def _check(self, path: Path) -> Loaded:
        """By the server's own rules, so that files which are no images never leave this machine."""
        try:
            image = decoding.decode(read_image_file(path), _THUMBNAIL)
        except ServiceError as error:
            return error
        self._paths[image.id] = path
        return image

    def begin(self, images: Sequence[jobs.Image]) -> int:
        run = _digest(self._remote.url, self._spec or self._task, [image.id for image in images])
        self._journal = _Journal(self._cache_dir / f"classify-{run}.sqlite")
        if self._spec:
            self._task = f"classify-{run}"
            made = self._remote.request("POST", "/tasks", json={"id": self._task} | self._spec)
            if made.status_code == 201:  # whatever an earlier run taught is gone
                self._journal.clear()
        task = self._remote.json("GET", task_path(self._task))
        return 0 if task["frozen"] else task["buffer"]["capacity"]

    def learn(self, batch: Sequence[jobs.Image]) -> None:
        def teach() -> None:
            self._send(batch, "background")
            wait_for_learning(self._remote, self._task)

        self._journal.once(f"learn {batch[0].id}", teach)

    def answer(self, batch: Sequence[jobs.Image]) -> list[Answer | ServiceError]:
        # By version, so that a task which has moved on since the interruption answers afresh.
        version = self._remote.json("GET", task_path(self._task))["version"]
        step = f"answer {batch[0].id} {version}"
        results = self._journal.once(step, lambda: self._send(batch, "off"))
        return [
            ServiceError(**result["error"]) if "error" in result else result for result in results
        ]

    def status(self) -> Status:
        return self._remote.json("GET", task_path(self._task))

    def finish(self) -> None:
        """Only once the output is safe: until then, the task is what a second run resumes."""
        if self._spec:
            self._remote.request("DELETE", task_path(self._task))
        self._journal.remove()

    def _send(self, batch: Sequence[jobs.Image], adapt: str) -> list[dict[str, Any]]:
        size = sum(self._paths[image.id].stat().st_size for image in batch)
        if size > limits.IMAGE_BYTES and (half := len(batch) // 2):
            return self._send(batch[:half], adapt) + self._send(batch[half:], adapt)
        files = [("images", (image.id, read_image_file(self._paths[image.id]))) for image in batch]
        fields = {"task": self._task, "adapt": adapt, "top_k": TOP}
        results = self._remote.json("POST", "/classify", data=fields, files=files)["results"]
        for image, result in zip(batch, results, strict=True):
            if result.get("image_id", image.id) != image.id:
                raise InputError(f"{self._paths[image.id]} changed meanwhile. Run this again.")
        return [{k: v for k, v in result.items() if k not in _PER_FILE} for result in results]
