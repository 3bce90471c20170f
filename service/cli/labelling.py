"""Labels a set of files: learn from them first, then answer for each with the one final version."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import diskcache
import msgspec
from msgspec import json
from rich.progress import Progress

from clipshift import Result, Task
from clipshift.service.cli.common import InputError
from clipshift.service.errors import ServiceError
from clipshift.service.images.files import identify, read_image_file

BATCH = 32

Journal = MutableMapping[str, bytes]  # the results of the steps that a run has finished
Row = dict[str, Any]  # a result's fields


@dataclass(frozen=True)
class Folder:
    found: dict[Path, str | ServiceError]  # each file's image id, or why it is no image
    # One path for each id, in the order of the ids: a shuffle that no renaming or copying of
    # files can change, and any beginning of which is a fair sample.
    images: dict[str, Path]

    @classmethod
    def read(cls, paths: Sequence[Path], bars: Progress) -> Folder:
        """Files that are no images are found out here, so that they never leave this machine."""
        with ThreadPoolExecutor(4) as pool:
            ids = bars.track(pool.map(_identify, paths), len(paths), description="Reading")
            found = dict(zip(paths, ids, strict=True))
        images = {image_id: path for path, image_id in found.items() if isinstance(image_id, str)}
        return cls(found, dict(sorted(images.items())))

    def name_for(self, *purpose: object) -> str:
        """The same for every run with these images and this purpose."""
        digest = hashlib.sha256(json.encode([*purpose, list(self.images)]))
        return f"classify-{digest.hexdigest()[:16]}"


def _identify(path: Path) -> str | ServiceError:
    from clipshift.service.images.decoding import check_is_image  # too slow to import for --help

    try:
        check_is_image(data := read_image_file(path))
    except ServiceError as error:
        return error
    return identify(data)


@contextmanager
def journal_in(folder: Path) -> Iterator[Journal]:
    """It stays only if the run is interrupted, for the next one to pick up."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with diskcache.Cache(folder, eviction_policy="none") as journal:
        yield journal
    shutil.rmtree(folder, ignore_errors=True)


def label(
    task: Task, folder: Folder, journal: Journal, bars: Progress, snapshot: str | None = None
) -> dict[Path, Row | str]:
    """Each file's result, or why it has none. With one of the task's snapshots, none is learned."""

    def once(name: str, step: Callable[[Sequence[str]], object], batch: Sequence[str]) -> Any:
        if name not in journal:
            journal[name] = json.encode(step(batch))
        return json.decode(journal[name])

    def in_batches(title: str, image_ids: Sequence[str]) -> Iterator[Sequence[str]]:
        bar = bars.add_task(title, total=len(image_ids), visible=bool(image_ids))
        for start in range(0, len(image_ids), BATCH):
            yield (batch := image_ids[start : start + BATCH])
            bars.advance(bar, len(batch))

    def learn(batch: Sequence[str]) -> None:
        task.classify([folder.images[image_id] for image_id in batch], top_k=1)
        task.adapt()

    def answer(batch: Sequence[str]) -> dict[str, Row | str]:
        paths = [folder.images[image_id] for image_id in batch]
        results = task.classify(paths, adapt="off", snapshot=snapshot)
        return {i: _row(r, i, folder) for i, r in zip(batch, results, strict=True)}

    status, image_ids = task.status(), list(folder.images)
    if not (status["images_seen"] or snapshot):  # whatever an earlier run taught is gone
        journal.clear()
    capacity = 0 if status["frozen"] or snapshot else status["buffer"]["capacity"]
    for batch in in_batches("Adapting", image_ids[:capacity]):
        once(f"learn {batch[0]}", learn, batch)
    answers: dict[str, Row | str] = {}
    for batch in in_batches("Labelling", image_ids):
        # By version, so that a task which has moved on since an interruption answers afresh.
        answers |= once(f"answer {batch[0]} {task.status()['version']}", answer, batch)
    return {
        path: answers[found] if isinstance(found, str) else found.message
        for path, found in folder.found.items()
    }


def _row(result: Result, image_id: str, folder: Folder) -> Row | str:
    if result.error:
        return result.error.message
    if result.image_id != image_id:
        raise InputError(f"{folder.images[image_id]} changed meanwhile. Run this again.")
    fields = msgspec.to_builtins(msgspec.structs.asdict(result))
    del fields["filename"]
    nullable = ("label", "zero_shot", "cosine", "fit") if result.answered_by else ("label",)
    return {name: value for name, value in fields.items() if value is not None or name in nullable}
