"""Zero-shot image classification that gets more accurate on your own unlabelled images.

`connect` and `local` give the same interface, to a server and to an engine in this process.
`load` answers from a saved task. Each imports what it needs only when it is called.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from clipshift._images import StrPath
from clipshift.client import Client
from clipshift.errors import AccessDenied, Conflict, Error, InvalidInput, NotFound, Unavailable
from clipshift.results import Candidate, Example, ListedImage, Result
from clipshift.task import Task, read_snapshot

if TYPE_CHECKING:
    from clipshift.classifier import Classifier

__all__ = [
    "AccessDenied",
    "Candidate",
    "Client",
    "Conflict",
    "Error",
    "Example",
    "InvalidInput",
    "ListedImage",
    "NotFound",
    "Result",
    "Task",
    "Unavailable",
    "connect",
    "load",
    "local",
]


def connect(
    url: str = "http://127.0.0.1:8000",
    key: str | None = None,
    *,
    timeout: float = 330,
    patience: float = 120,
) -> Client:
    """A server's tasks. A request that finds it busy is repeated for `patience` seconds."""
    from clipshift._connection import to_server

    return Client(to_server(url, key, timeout, patience))


def local(
    model: str | Sequence[str] | None = None,
    data_dir: StrPath | None = None,
    *,
    device: str | None = None,
    cache_embeddings: bool = False,
) -> Client:
    """The whole service, in this process and on no port. Its tasks are kept only in a `data_dir`.

    With `cache_embeddings`, no image is encoded again in any later run.
    """
    from clipshift._in_process import to_engine

    return Client(to_engine(model, data_dir, device, cache_embeddings))


def load(path: StrPath, *, device: str | None = None) -> Classifier:
    """A snapshot's answers, with no server and no store."""
    snapshot = read_snapshot(path)
    from clipshift.classifier import Classifier

    return Classifier(snapshot, device)
