"""Copies of files in a folder for each class. Nothing is ever overwritten."""

import filecmp
import itertools
import re
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from clipshift.service.cli.files import JUNK

NO_CLASS = "none of these"
LONGEST_STEM = 200  # bytes, which leaves room for a number and an ending within 255
# What some file system refuses or changes, and a dot that would hide the folder.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*]|^[. ]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # on Windows


def folder_names(class_ids: Sequence[str]) -> dict[str | None, str]:
    """Names that differ even where case does not count. None stands for "none of these"."""
    names: dict[str | None, str] = {}
    taken = set[str]()
    # An id that is a good name as it stands has the first claim to it.
    for label in [*sorted(class_ids, key=lambda label: (_safe(label) != label, label)), None]:
        numbered = _numbered(NO_CLASS if label is None else _safe(label))
        names[label] = next(name for name in numbered if _folded(name) not in taken)
        taken.add(_folded(names[label]))
    return names


def copy_into(folder: Path, source: Path, stem: str | None = None) -> Path | None:
    """Under `stem` or its own, with a number if that is taken. None if it is there already."""
    folder.mkdir(parents=True, exist_ok=True)
    names = (name + source.suffix for name in _numbered(_shortened(stem or source.stem)))
    while True:
        target = folder / next(names)
        try:
            target.touch(exist_ok=False)  # claims the name, whoever else is writing here
        except FileExistsError:
            if target.is_file() and filecmp.cmp(source, target, shallow=False):
                return None
            continue
        try:
            shutil.copyfile(source, target)
        except BaseException:
            target.unlink()
            raise
        return target


def _safe(label: str) -> str:
    name = _UNSAFE.sub("_", _shortened(label))
    return f"_{name}" if _DEVICE.fullmatch(name) or name.lower() in JUNK else name


def _shortened(name: str) -> str:
    data = name.encode(errors="surrogateescape")
    return name if len(data) <= LONGEST_STEM else data[:LONGEST_STEM].decode(errors="ignore")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name} ({number})" for number in itertools.count(2))
