"""Writing a user's file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clipshift.service.errors import ServiceError


def check_writable(path: Path) -> None:
    if not path.parent.is_dir():
        message = f"Cannot write {path}: there is no folder {path.parent}."
        raise ServiceError("invalid_request", message)
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise ServiceError("invalid_request", f"Cannot write {path}. Choose another place.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is whole."""
    check_writable(path)
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
