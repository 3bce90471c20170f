"""Class lists and label tables, as people and spreadsheets save them."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import webencodings

from service import limits
from service.cli.common import InputError
from service.errors import ServiceError

DELIMITERS = ",;\t|"
NAME_COLUMNS = ("name", "names", "class name", "class names", "class", "classes", "label", "labels")
ID_COLUMNS = ("id", "class id")


def read_text(path: Path) -> str:
    try:
        text = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not Unicode text. Save it as UTF-8 (Excel: CSV UTF-8)."
        ) from error
    return unicodedata.normalize("NFC", text)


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
    """The rows under the first header that has one of each group of `wanted` column names."""
    for delimiter in DELIMITERS:
        rows = split_rows(text, delimiter)
        for place, row in enumerate(rows[:5]):  # a title may stand above the header
            header = [plain(cell) for cell in row]
            is_header = all(set(names) & set(header) for names in wanted)
            # In a plain list, only the first line can be a header: "label" may be a class.
            if is_header and (place == 0 or sum(map(bool, header)) > 1):
                return [dict(zip(header, cells, strict=False)) for cells in rows[place + 1 :]]
    return None


def cell(row: dict[str, str], names: Sequence[str]) -> str:
    return next((row[name] for name in names if name in row), "")


def read_classes(path: Path) -> dict[str, Any]:
    """The fields of a task's spec: its classes and, from a JSON spec, whatever else it holds."""
    text = read_text(path)
    if path.suffix.lower() == ".json":
        try:
            found = json.loads(text)
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error
        fields = found if isinstance(found, dict) else {"classes": found}
        return {name: value for name, value in fields.items() if name != "id"}
    classes = _class_table(path, text) if path.suffix.lower() in (".csv", ".tsv") else _lines(text)
    if not classes:
        raise InputError(f"{path} lists no classes.")
    return {"classes": classes}


def _lines(text: str) -> list[Any]:
    """One name a line, commas and all, unless there is only one line."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) == 1:
        return [name for name in _widest_split(text)[0] if name]
    return lines[1:] if lines and plain(lines[0]) in NAME_COLUMNS else lines


def _widest_split(text: str) -> list[list[str]]:
    splits = (split_rows(text, delimiter) for delimiter in DELIMITERS)
    return max(splits, key=lambda rows: min(map(len, rows), default=0))


def _class_table(path: Path, text: str) -> list[Any]:
    if (table := find_table(text, NAME_COLUMNS)) is not None:
        return [_class_of(row) for row in table]
    rows = [[name for name in row if name] for row in _widest_split(text)]
    if len(rows) > 1 and (wide := next((row for row in rows if len(row) > 1), None)):
        raise InputError(
            f"{path} has several columns ({', '.join(wide)}). Head the class names' with 'name'."
        )
    return [name for row in rows for name in row]


def _class_of(row: dict[str, str]) -> dict[str, Any]:
    name = cell(row, NAME_COLUMNS)
    descriptions = [
        text for column, text in row.items() if column.startswith("description") and text
    ]
    return {"id": cell(row, ID_COLUMNS) or name, "name": name, "descriptions": descriptions}


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A CSV file in which a spreadsheet runs no cell as a formula."""

    def as_text(value: object) -> object:
        risky = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
        return f"'{value}" if risky else value

    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        csv.writer(file).writerows([header, *([*map(as_text, row)] for row in rows)])
