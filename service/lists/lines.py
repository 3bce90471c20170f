"""Class lists as people type them: one name a line, or names with separators between them."""

import re

from clipshift.service.lists.tables import DELIMITERS
from clipshift.service.lists.text import doubt, plain

_REMEDY = "If it is part of a name, put that name in double quotes."
_QUOTED = r"""(?:"(?:[^"]|"")*"|'[^']*'|“[^”]*”|\u2018[^\u2019]*\u2019|„[^“]*“|`[^`]*`)"""
_COMMAS = ",\uff0c\u3001"  # with those of Chinese and Japanese
_MARKER = re.compile(
    r"[-*+•\u2013]\s+|•|\(?\d+(?:[.):]\s+|[.):,;=](?=\D)|\s*\t| [-=] )\s*|n\d{8}\s+"
    r"|\(?[a-z]\)\s+"
)
_CONJUNCTION = " (and|or) "
_BARE_NUMBER = re.compile(r"(\d+) +(?=\S)")
_LAST_NUMBER = re.compile(r"(.*\S) +(\d+)")
_LEFTOVER = re.compile(
    r"""^["“\[{<]|^'(?!\d)|[:\[{]$|^[^\[{]*[\]}]$"""  # half of a quotation, a list or a heading
    r"|^\w+\s*(:\s|=)\s*[\d./\[{]"  # a setting, such as `nc: 2`
    r"|^#[^\W\d]\w* |\s#\s|\t|^[-=_*]{3,}$"  # a comment, a second column or a rule
)


def split_line(line: str) -> list[str]:
    """At the one kind of separator that it has outside quotes. Names keep their quotes."""
    outside = re.sub(rf"(?<!\w){_QUOTED}(?!\w)", "", line)
    found = (marks for marks in (*DELIMITERS[:-1], _COMMAS) if set(marks) & set(outside))
    if not (marks := next(found, None)):
        return [line]
    cells = re.findall(rf" *({_QUOTED}(?= *(?:[{marks}]|$))|[^{marks}]+)", line)
    return [cell.strip() for cell in cells if cell.strip()]


def split_lines(lines: list[str]) -> list[str]:
    """Commas are part of a name, unless the lines show that they are one list that was wrapped."""
    rows = [split_line(line) for line in lines]
    is_wrapped = any(line.endswith((*_COMMAS, ";")) for line in lines[:-1])
    is_quoted = all(re.fullmatch(_QUOTED, cell) for row in rows for cell in row)
    if len(lines) == 1 or is_quoted or is_wrapped:
        line = "".join(_continued(lines)) if len(lines) > 1 else lines[0]
        return _without_conjunction(split_line(line))
    return [line.rstrip(f"{_COMMAS};") for line in lines]


def _without_conjunction(names: list[str]) -> list[str]:
    """A sentence ends in "b, and c". In "a, b and c" the last may be one name or two."""
    *others, last = names or [""]
    if not others or re.fullmatch(_QUOTED, last):
        return names
    if found := re.fullmatch(r"(?:and|or|&) +(.+)", last):
        return [*others, found[1]]
    if re.search(_CONJUNCTION, last) and not any(re.search(_CONJUNCTION, n) for n in others):
        raise doubt(f"Is {last!r} one class or two? Put it in double quotes, or a comma between.")
    return names


def _continued(lines: list[str]) -> list[str]:
    separator = ";" if any(line.endswith(";") for line in lines) else ","
    return [line + separator for line in lines]


def without_markers(names: list[str]) -> list[str]:
    """Takes off bullets and numbering."""
    marked = [name for name in names if _MARKER.match(name)]
    if len(marked) == len(names):
        return [_MARKER.sub("", name, count=1) for name in names]
    if len(marked) > 1 and 2 * len(marked) >= len(names):
        odd = next(name for name in names if name not in marked)
        raise doubt(f"{odd!r} has no bullet or number, unlike the others. Is it a class?")
    ends = [found.groups() for name in names if (found := _LAST_NUMBER.fullmatch(name))]
    counted = [number for _, number in ends] == [*map(str, range(len(names)))]
    if counted and len({plain(stem) for stem, _ in ends}) == len(names) > 1:
        return [stem for stem, _ in ends]  # a label map: cat 0, dog 1. But not grade 0, grade 1.
    numbers = [int(found[1]) for name in names if (found := _BARE_NUMBER.match(name))]
    rest = [_BARE_NUMBER.sub("", name, count=1) for name in names]
    tell_apart = len({plain(name).removesuffix("s") for name in rest}) < len(rest)  # 1 egg, 2 eggs
    if len(numbers) < max(2, len(names)) or tell_apart:
        return names
    if numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(names))):
        raise doubt(f"Every name begins with a number, but they do not count up. {_REMEDY}")
    return rest


def unquoted(name: str) -> str:
    """A name in quotes is taken as it is. Any other must not look like part of something else."""
    if re.fullmatch(_QUOTED, name):
        return name[1:-1].replace('""', '"').strip()
    if found := _LEFTOVER.search(name):
        raise doubt(f"{name!r} does not look like a class name, for its {found[0]!r}. {_REMEDY}")
    return name
