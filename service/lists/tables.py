"""Tables from spreadsheets and databases."""

import csv
import io
import re
from collections.abc import Sequence

from clipshift.service.lists.text import doubt, plain

DELIMITERS = "\t;|,"  # the least likely to be part of a name come first
TITLE_ROWS = 5  # how far down a header may stand

_RULE = re.compile(r":?-{3,}[-+:]*")  # under the header in Markdown, and in a database's output

Row = dict[str, str]


def split_rows(text: str, delimiter: str) -> list[list[str]]:
    """Rows of stripped cells, without blank rows, rules or Excel's `sep=` line."""
    try:
        lines = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in lines]
    except csv.Error as error:
        raise doubt(f"Cannot read the table: {error}") from error
    filled = (row for row in rows if any(cell and not _RULE.fullmatch(cell) for cell in row))
    return [row for row in filled if not row[0].startswith("sep=")]


def find_table(text: str, *wanted: Sequence[str]) -> list[Row]:
    """The rows under the first header of several columns with one of each group of `wanted`."""
    for delimiter in DELIMITERS:
        rows = split_rows(text, delimiter)
        for place, row in enumerate(rows[:TITLE_ROWS]):
            header = [plain(cell) for cell in row]
            is_header = all(set(names) & set(header) for names in wanted)
            if is_header and sum(map(bool, header)) > 1:
                return [_under(header, cells) for cells in rows[place + 1 :] if cells != row]
    return []


def _under(header: list[str], cells: list[str]) -> Row:
    if any(cells[len(header) :]):
        raise doubt(
            f"The row {', '.join(cells)!r} has more cells than the header. "
            "Put quotes around a cell that holds the separator."
        )
    return dict(zip(header, cells + [""] * len(header), strict=False))


def is_numeric(table: list[Row], column: str) -> bool:
    return all(re.fullmatch(r"[-\d.]*", row[column]) for row in table)


def columns_among(table: list[Row], names: Sequence[str]) -> list[str]:
    """Those of `names` that hold words. Failing any, those that hold numbers."""
    present = [name for name in names if name in table[0]]
    return [name for name in present if not is_numeric(table, name)] or present
