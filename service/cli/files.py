"""Users' files: folders of images, and lists and tables as people and spreadsheets save them."""

import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import webencodings

from clipshift.service import limits
from clipshift.service.cli.common import InputError, parse_options, stderr
from clipshift.service.errors import ServiceError
from clipshift.service.spec import TaskSpec, parse

DELIMITERS = ",;\t|"
NAME_COLUMNS = (
    *("name", "names", "class name", "class names", "class", "classes"),
    *("label", "labels", "category name", "category", "categories"),
)
ID_COLUMNS = ("id", "class id")
TITLE_ROWS = 5  # how far down a header may stand

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_FENCE = re.compile(r"^```\w*\s*?$", re.MULTILINE)  # left by copying from a chat or a wiki
_BULLET = re.compile(r"([-*•]|\d+[.)])\s+")


def read_text(path: Path) -> str:
    try:
        text = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not Unicode text. Save it as UTF-8 text (in Excel: Save As, CSV UTF-8)."
        ) from error
    if found := _CONTROL.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(
            f"{path}, line {line}, holds the control character {found[0]!r}. "
            "Save the file as plain UTF-8 text."
        )
    return _FENCE.sub("", unicodedata.normalize("NFC", text))


def files_under(folder: Path) -> Iterator[Path]:
    """In name order, without hidden files or what archivers leave behind."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name in ("__MACOSX", "Thumbs.db", "desktop.ini"):
            continue
        if not path.is_dir():
            yield path
        elif not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve())):
            yield from files_under(path)


def read_image_file(path: Path) -> bytes:
    """Reads just past the limit on an image's size, so that a stray video costs little."""
    if not path.is_file():
        raise ServiceError("invalid_image", "There is no such file.")
    try:
        with path.open("rb") as file:
            return file.read(min(path.stat().st_size, limits.IMAGE_BYTES + 1))
    except OSError as error:
        raise ServiceError("invalid_image", f"Cannot read the file: {error.strerror}.") from error


def plain(name: str) -> str:
    """The form in which names of classes, folders and columns are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def split_rows(text: str, delimiter: str) -> list[list[str]]:
    """Rows of stripped cells, without blank rows or Excel's `sep=` line."""
    try:
        lines = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        rows = [[cell.strip() for cell in row] for row in lines]
    except csv.Error as error:
        raise InputError(f"Cannot read the table: {error}") from error
    return [row for row in rows if any(row) and not row[0].startswith("sep=")]


def find_table(text: str, *wanted: Sequence[str]) -> list[dict[str, str]] | None:
    """The rows under the first header of several columns with one of each group of `wanted`."""
    for delimiter in DELIMITERS:
        rows = split_rows(text, delimiter)
        for place, row in enumerate(rows[:TITLE_ROWS]):
            header = [plain(cell) for cell in row]
            is_header = all(set(names) & set(header) for names in wanted)
            if is_header and sum(map(bool, header)) > 1:
                return [dict(zip(header, cells, strict=False)) for cells in rows[place + 1 :]]
    return None


def cell(row: dict[str, str], names: Sequence[str]) -> str:
    return next((row[name] for name in names if name in row), "")


def read_spec(classes: Path | None, options: Sequence[str] | None, **given: Any) -> TaskSpec:
    """A task's spec from the `--classes` file, overridden by the options that were given."""
    if not classes or not classes.exists():
        missing = f"There is no file {classes}. " if classes else ""
        raise InputError(f"{missing}Give --classes a file with one class name on each line.")
    spec = parse(TaskSpec, read_classes(classes) | {k: v for k, v in given.items() if v})
    spec.options |= parse_options(options)
    return spec


def read_classes(path: Path) -> dict[str, Any]:
    """The fields of a task's spec: its classes and, from a JSON spec, whatever else it holds."""
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    if path.suffix.lower() == ".json":
        try:
            found = json.loads(text)
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error
        fields = found if isinstance(found, dict) else {"classes": found}
        return {name: value for name, value in fields.items() if name != "id"}
    # Excel's "Unicode Text" is a table with tabs, in a .txt file.
    is_table = path.suffix.lower() in (".csv", ".tsv") or re.search(r"\S *\t+ *\S", text)
    classes = _class_table(path, text) if is_table else _under_heading(path, _lines(text))
    if not classes:
        raise InputError(f"{path} lists no classes.")
    names = ", ".join(c if isinstance(c, str) else c["name"] for c in classes[:6])
    stderr.print(f"Classes: {names}{', ...' if len(classes) > 6 else ''}", soft_wrap=True)
    return {"classes": classes}


def _lines(text: str) -> list[str]:
    """One name a line, commas and all, unless there is only one line. "# " begins a comment."""
    stripped = (line.strip() for line in text.splitlines())
    lines = [line for line in stripped if line and not line.startswith("# ")]
    if len(lines) == 1:
        return [name for row in _widest_split(lines[0]) for name in row if name]
    if all(map(_BULLET.match, lines)):
        return [_BULLET.sub("", line, count=1) for line in lines]
    return [re.sub(r'^"([^"]*)"$', r"\1", line) for line in lines]


def _under_heading(path: Path, names: list[str]) -> list[Any]:
    """A single column, without its heading and any title above that."""
    for place, name in enumerate(names[:TITLE_ROWS]):
        # Further down than the first line, "label" is more likely a class.
        if plain(name) in NAME_COLUMNS and not (place and plain(name).startswith("label")):
            if place or plain(name).startswith("label"):
                stderr.print(f"{path}: the classes are the lines below {name!r}.", soft_wrap=True)
            return names[place + 1 :]
    return names


def _widest_split(text: str) -> list[list[str]]:
    splits = (split_rows(text, delimiter) for delimiter in DELIMITERS)
    return max(splits, key=lambda rows: min(map(len, rows), default=0))


def _class_table(path: Path, text: str) -> list[Any]:
    if (table := find_table(text, NAME_COLUMNS)) is not None:
        return [_class_of(path, row) for row in table]
    rows = [[name for name in row if name] for row in _widest_split(text)]
    if len(rows) > 1 and (wide := next((row for row in rows if len(row) > 1), None)):
        raise InputError(
            f"{path} has several columns ({', '.join(wide)}). Head one of them 'name'."
        )
    return _under_heading(path, [name for row in rows for name in row])


def _class_of(path: Path, row: dict[str, str]) -> dict[str, Any]:
    if not (name := cell(row, NAME_COLUMNS)):
        raise InputError(f"In {path}, the row {', '.join(row.values())!r} has no class name.")
    descriptions = [
        text for column, text in row.items() if column.startswith("description") and text
    ]
    return {"id": cell(row, ID_COLUMNS) or name, "name": name, "descriptions": descriptions}


def check_writable(path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}. Choose another place.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is whole."""
    check_writable(path)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A CSV file in which a spreadsheet runs no cell as a formula."""

    def as_text(value: object) -> object:
        risky = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
        return f"'{value}" if risky else value

    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        csv.writer(file).writerows([header, *([*map(as_text, row)] for row in rows)])
