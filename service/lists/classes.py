"""Tells the form of a class list. Where that is in doubt, it refuses and names the doubt."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from clipshift.service.lists import lines, tables
from clipshift.service.lists.structured import read_structured
from clipshift.service.lists.text import cleaned, doubt, plain

NAME_COLUMNS = ("name", "names", "class name", "class names", "label name", "display name")
# These may as well hold a number, or a broader group.
VAGUE_COLUMNS = ("class", "classes", "label", "labels", "category name", "category", "categories")
ID_COLUMNS = ("id", "class id")
_HEADINGS = (*NAME_COLUMNS, *VAGUE_COLUMNS)
_OTHER_COLUMN = re.compile(r"|#|no\.?|number|index|(\w+ )?id|description.*")


@dataclass
class ClassList:
    fields: dict[str, Any]  # of a task's spec: its classes, and whatever else a whole spec holds
    notes: list[str] = field(default_factory=list)  # readings that the user should check


def read_class_list(text: str, filename: str = "") -> ClassList:
    text = re.sub(r"[\xa0\u202f]", " ", cleaned(text))
    suffix = PurePath(filename).suffix.lower()
    is_table = suffix in (".csv", ".tsv")
    if not text.strip():
        found = ClassList({"classes": []})
    elif not is_table and (fields := read_structured(text, suffix)) is not None:
        found = ClassList(fields)
    elif (table := tables.find_table(text, _HEADINGS)) and (is_table or _has_header(text, table)):
        found = ClassList({"classes": _from_table(table)})
    else:
        found = _from_names(text, is_table)
    if found.fields.get("classes") == []:
        raise doubt("It lists no classes.")
    return found


def _has_header(text: str, table: list[tables.Row]) -> bool:
    """In plain text, "label, paper" may be a name. Excel's "Unicode Text" is a table with tabs."""
    return _is_header(table[0]) or "\t" in text or any(name in table[0] for name in NAME_COLUMNS)


def _is_header(cells: Iterable[str]) -> bool:
    return all(name in _HEADINGS or _OTHER_COLUMN.fullmatch(name) for name in map(plain, cells))


def _from_table(table: list[tables.Row]) -> list[dict[str, Any]]:
    names = _name_column(table)
    ids = next((column for column in ID_COLUMNS if column in table[0]), names)
    if nameless := next((row for row in table if not row[names]), None):
        raise doubt(f"In the table, the row {', '.join(nameless.values())!r} has no class name.")
    descriptions = [column for column in table[0] if column.startswith("description")]
    return [
        {
            "id": row[ids] or row[names],
            "name": row[names],
            "descriptions": [row[column] for column in descriptions if row[column]],
        }
        for row in table
    ]


def _name_column(table: list[tables.Row]) -> str:
    first, *others = tables.columns_among(table, _HEADINGS)
    if first in NAME_COLUMNS:
        return first
    if tables.is_numeric(table, first):
        others = [column for column in table[0] if not tables.is_numeric(table, column)]
    if others:
        raise doubt(f"The classes may be under {first!r} or {others[0]!r}. Head them 'name'.")
    return first


def _from_names(text: str, is_table: bool) -> ClassList:
    stripped = (line.strip() for line in text.splitlines())
    kept = [line for line in stripped if line.strip(',;" ') and not re.match("#+ |sep=", line)]
    notes: list[str] = []
    if len(kept) > 1:
        kept = _below_heading(kept, notes)
    elif kept:
        kept = [] if _is_header(lines.split_line(kept[0])) else [_after_heading(kept[0])]
    if len(kept) > 1:
        kept = kept if is_table else lines.without_markers(kept)
        _check_one_column(kept, is_table)
    names = lines.split_lines(kept) if kept else []
    if len(names) > 1 and (is_table or len(kept) == 1):
        names = lines.without_markers(names)
    if len(kept) > 1 and (long := next((n for n in names if len(lines.split_line(n)) > 1), None)):
        notes.append(f"Each line is one class, so {long!r} is one.")
    return ClassList({"classes": [lines.unquoted(name) for name in names]}, notes)


def _below_heading(kept: list[str], notes: list[str]) -> list[str]:
    """Without a heading, and any title above that."""
    for place, line in enumerate(kept[: tables.TITLE_ROWS]):
        heading = plain(line.strip(',;:"*| '))
        may_be_class = heading.startswith("label") and not line.endswith(":")
        if (heading in _HEADINGS and not (place and may_be_class)) or (
            place == 0 and line.endswith(":") and not any(k.endswith(":") for k in kept[1:])
        ):
            if place or may_be_class:
                notes.append(f"The classes are the lines below {line!r}.")
            return kept[place + 1 :]
    return kept


def _after_heading(line: str) -> str:
    """Without the start of "Classes: a, b", or a first cell that heads its row."""
    start, *rest = re.split(r"([:,;\t])", line, maxsplit=1)
    if not rest or plain(start) not in _HEADINGS or (plain(start) == "label" and rest[0] != ":"):
        return line
    return rest[1].strip()


def _check_one_column(kept: list[str], is_table: bool) -> None:
    for line in kept:
        cells = lines.split_line(line)
        if len(cells) > 1 and (is_table or "\t" in line or cells[-1].isdecimal()):
            raise doubt(f"It has several columns ({', '.join(cells)}). Head one of them 'name'.")
