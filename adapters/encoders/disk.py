"""Folders of files that are slow to make, and are trusted only while their checksums hold.

Damaged weights still load and still give answers, so every start reads each file through.
"""

import hashlib
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import xxhash
from filelock import FileLock

logger = logging.getLogger(__name__)

CHECKSUMS = "checksums"


def is_whole(folder: Path) -> bool:
    try:
        return (folder / CHECKSUMS).read_bytes() == _checksums(folder)
    except OSError:
        return False


def keep(folder: Path, write: Callable[[Path], None]) -> bool:
    """Makes `folder` what `write` puts into an empty one, in place of the folders beside it.

    False if the disk refuses, which only costs start-up time.
    """
    draft = folder.with_name("draft")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name("lock")):
            if is_whole(folder):  # another process was first
                return True
            for outdated in filter(Path.is_dir, folder.parent.iterdir()):
                shutil.rmtree(outdated)
            draft.mkdir()
            try:
                write(draft)
                (draft / CHECKSUMS).write_bytes(_checksums(draft))
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except Exception as error:  # each library has its own kind for a full disk
        logger.warning("cannot keep %s, so the next start is slow too: %s", folder, error)
        return False
    return True


def _checksums(folder: Path) -> bytes:
    lines = []
    for path in sorted(set(folder.iterdir()) - {folder / CHECKSUMS}):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, xxhash.xxh3_128)
        lines.append(f"{digest.hexdigest()}  {path.name}\n")
    return "".join(lines).encode()
