"""Users' files: folders of images, lists and tables, and what the commands write."""

import csv
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import webencodings

from clipshift.service.cli.common import InputError, parse_options, stderr
from clipshift.service.drafts import check_writable
from clipshift.service.errors import ServiceError
from clipshift.service.lists import read_class_list
from clipshift.service.spec import TaskSpec, parse

# What systems keep beside the user's files: thumbnails, deleted files and old copies.
JUNK = {
    *("@eadir", "#recycle", "#snapshot", "@tmp", "@sharebin", "@synoresource"),  # Synology
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode", "~snapshot"),  # QNAP, NetApp
    *("$recycle.bin", "recycler", "system volume information", "found.000"),  # Windows
    *("thumbs.db", "ehthumbs.db", "desktop.ini"),
    *("__macosx", "network trash folder", "temporary items", "icon\r", "lost+found"),
}


@contextmanager
def reading(path: Path) -> Iterator[str]:
    """The file's text. Whatever is refused while it is read names the file."""
    try:
        yield webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not Unicode text. Save it as UTF-8 text (in Excel: Save As, CSV UTF-8)."
        ) from error
    except ServiceError as error:
        raise InputError(f"{path}: {error.message}") from error


def files_under(folder: Path) -> list[Path]:
    """In name order, without hidden files or junk. What cannot be read is listed."""
    files: list[Path] = []
    # Links wait until the real folders are done, so that a photo is found under its own path.
    pending, seen = deque([folder]), set(folder.resolve().parents)
    while pending:
        if (real := (current := pending.popleft()).resolve()) in seen:
            continue
        seen.add(real)
        for path in _listing(current, may_fail=current != folder):
            if not (kind := _kind_of(path)):
                continue
            if not stat.S_ISDIR(kind):
                files.append(path)
            elif path.is_symlink():
                pending.append(path)
            else:
                pending.appendleft(path)
    return sorted(files)


def _listing(folder: Path, may_fail: bool) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        if not may_fail:
            raise
        _report_skipped(folder, error)
        return []
    return [path for path in paths if path.name[0] != "." and path.name.lower() not in JUNK]


def _kind_of(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except OSError as error:  # a link that leads nowhere, or a folder that may only be listed
        _report_skipped(path, error)
        return None


def _report_skipped(path: Path, error: OSError) -> None:
    stderr.print(f"Skipped {as_text(str(path))}: {error.strerror}.", soft_wrap=True)


def as_text(name: str) -> str:
    r"""A file name as valid Unicode. A byte that is no UTF-8 is spelled out, as in caf\xe9.jpg."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def read_spec(classes: Path | None, options: Sequence[str] | None, **given: Any) -> TaskSpec:
    """A task's spec from the `--classes` file, overridden by the options that were given."""
    if not classes or not classes.exists():
        missing = f"There is no file {classes}. " if classes else ""
        raise InputError(f"{missing}Give --classes a file with one class name on each line.")
    return make_spec(read_classes(classes), options, **given)


def make_spec(fields: dict[str, Any], options: Sequence[str] | None, **given: Any) -> TaskSpec:
    spec = parse(TaskSpec, fields | {k: v for k, v in given.items() if v})
    spec.options |= parse_options(options)
    return spec


def read_classes(path: Path) -> dict[str, Any]:
    """The fields of a task's spec: its classes and, from a whole spec, whatever else it holds."""
    with reading(path) as text:
        found = read_class_list(text, path.name)
        names = [repr(spec.name) for spec in parse(TaskSpec, found.fields).classes]
    for note in found.notes:
        stderr.print(f"{path}: {note}", soft_wrap=True)
    more = f" and {len(names) - 6:,} more" if len(names) > 6 else ""
    stderr.print(f"Classes: {', '.join(names[:6])}{more}", soft_wrap=True)
    return found.fields


def check_replaceable(output: Path, opening: str, overwrite: bool) -> None:
    """An earlier output, which has that `opening`, may go. A file of the user's may not."""
    check_writable(output)
    if overwrite or not output.exists():
        return
    with output.open("rb") as file:
        if file.read(len(opening)) not in (b"", opening.encode()):
            raise InputError(
                f"{output} is not an earlier output. Choose another --output, or add --overwrite."
            )


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A CSV file in which a spreadsheet runs no cell as a formula."""

    def as_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        return as_text(f"'{value}" if value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value)

    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *([*map(as_cell, row)] for row in rows)])
