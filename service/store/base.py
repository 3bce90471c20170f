from collections.abc import Iterable
from enum import StrEnum
from typing import Protocol

from clipshift.service.errors import SetupError

FORMAT = 2


class Shelf(StrEnum):
    """A task's data is a small record and these maps from keys to bytes."""

    DOCUMENTS = "parts"  # Document -> the spec, the published version and the like
    INBOX = "inbox"  # image id -> Entry that the learner has yet to see
    IMAGES = "images"  # image id -> Entry: the stream buffer, and labelled images
    LABELS = "labels"  # image id -> the user's label
    JOURNAL = "journal"  # a change's number -> the ids that it touched on the two shelves above
    VIEWS = "views"  # format 1 kept features here
    SNAPSHOTS = "snapshots"  # name -> file
    SNAPSHOT_INFO = "snapshot_info"  # name -> what a listing shows
    SIGHTINGS = "sightings"  # image id -> its file name, and the answer that it last got
    RECENT = "recent"  # image id -> Entry: the stream's latest images, as they came
    SUGGESTED = "suggested"  # image id -> Entry that waits for its label
    THUMBNAILS = "thumbnails"  # image id -> JPEG, only for a task with `keep_thumbnails`
    TALLY = "tally"  # counts of the answers given


class Document(StrEnum):
    REQUEST = "request"  # the spec that made the task, to recognise a repeat
    SPEC = "spec"
    STATUS = "status"
    ADVICE = "advice"
    ZERO_SHOT = "zero_shot"
    STATE = "state"


Writes = dict[Shelf, dict[str, bytes | None]]  # None deletes a key


class Store(Protocol):
    def ping(self) -> None:
        """Fails if the store is down or read-only. One that is only full can still be emptied."""

    def records(self) -> dict[str, bytes]: ...

    def record(self, task: str) -> bytes | None: ...

    def keys(self, task: str, shelf: Shelf) -> list[str]: ...

    def read(self, task: str, shelf: Shelf, keys: Iterable[str] | None = None) -> dict[str, bytes]:
        """Those of `keys` that exist; by default, the whole shelf."""

    def commit(
        self, task: str, expected: bytes | None, record: bytes | None, writes: Writes
    ) -> bool:
        """Replace the record and apply the writes, all at once, if the record is still `expected`.

        A record of None stands for no task: to commit it deletes all of the task's data.
        """

    def close(self) -> None: ...


def is_outdated(found: int) -> bool:
    """Such a store is marked with this format at once, so that no earlier release opens it."""
    if found > FORMAT:
        raise SetupError(
            f"The store has format {found} and this release reads up to {FORMAT}. "
            "Upgrade clipshift."
        )
    return found < FORMAT
