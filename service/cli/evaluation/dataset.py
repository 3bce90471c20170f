"""Labelled images on disk, and the orders in which they can be replayed."""

import random
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from clipshift.service.cli.common import InputError, stderr
from clipshift.service.cli.files import as_text, files_under, reading
from clipshift.service.lists.tables import columns_among, find_table
from clipshift.service.lists.text import cleaned, plain
from clipshift.service.spec import TaskSpec

PATH_COLUMNS = (
    "path",
    "file",
    "filename",
    "file name",
    "filepath",
    "file path",
    "image",
    "image path",
)
LABEL_COLUMNS = ("label", "class", "category", "class name")
ABSENT_KEEPS = 0.3  # the share of classes that occur in the `absent` order
TAIL_RATIO = 20  # of the commonest class to the rarest


@dataclass(frozen=True)
class Sample:
    path: Path
    name: str  # as the user knows it: relative to the folder or the table
    label: str


def read_samples(source: Path) -> list[Sample]:
    """From a folder per class, or a table of paths and labels."""
    if source.is_dir():
        found = list(_in_folder(source))
        samples = [sample for sample in found if sample.label]
        for loose in (sample for sample in found if samples and not sample.label):
            stderr.print(f"Ignored {loose.name}: it is in no class's folder.", soft_wrap=True)
    else:
        samples = _from_table(source)
    if not samples:
        raise InputError(f"{source} has no labelled images. Give it one folder for each class.")
    return samples


def read_pool(source: Path) -> list[Sample]:
    """Images to learn from without labels: all the files under a folder, or those of a table."""
    if not source.is_dir():
        return read_samples(source)
    pool = [Sample(sample.path, sample.name, "") for sample in _in_folder(source)]
    if not pool:
        raise InputError(f"{source} has no images.")
    return pool


def _in_folder(source: Path) -> Iterator[Sample]:
    for path in files_under(source):
        name = path.relative_to(source)
        yield Sample(path, as_text(name.as_posix()), name.parts[0] if len(name.parts) > 1 else "")


def _from_table(source: Path) -> list[Sample]:
    with reading(source) as text:
        rows = find_table(cleaned(text), PATH_COLUMNS, LABEL_COLUMNS)
    if not rows:
        raise InputError(f"{source} needs a header with the columns 'path' and 'label', and rows.")
    paths, labels = (columns_among(rows, names)[0] for names in (PATH_COLUMNS, LABEL_COLUMNS))
    samples = []
    for row in rows:
        name, label = row[paths].replace("\\", "/"), " ".join(row[labels].split())
        if not name or not label:
            raise InputError(f"In {source}, the row of {name or label!r} lacks its path or label.")
        samples.append(Sample(source.parent / name, name, label))
    return samples


def classes_of(samples: Sequence[Sample]) -> list[str]:
    if odd := next((s.label for s in samples if s.label != as_text(s.label)), None):
        raise InputError(f"The name of the folder {as_text(odd)} is not UTF-8. Rename it.")
    return sorted({plain(sample.label): sample.label for sample in reversed(samples)}.values())


def with_class_ids(samples: Sequence[Sample], spec: TaskSpec) -> list[Sample]:
    """Match labels to classes by id or name, whatever their case, spacing and underscores."""
    ids = {plain(text): c.id for c in spec.classes for text in (c.name, c.id)}
    ids |= {label: label for label in spec.labels}
    matched = []
    for sample in samples:
        if not (label := ids.get(sample.label) or ids.get(plain(sample.label))):
            raise InputError(f"{sample.name} has the label {sample.label!r}, which is no class.")
        matched.append(Sample(sample.path, sample.name, label))
    return matched


def without_classes(samples: Sequence[Sample], names: list[str], spec: TaskSpec) -> list[Sample]:
    named = with_class_ids([Sample(Path(), "--unseen", name) for name in names], spec)
    left_out = {sample.label for sample in named}
    return [sample for sample in samples if sample.label not in left_out]


Groups = list[list[Sample]]  # by class; the classes and each one's samples are shuffled


def by_class(samples: Sequence[Sample], chance: random.Random) -> Groups:
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in chance.sample(samples, len(samples)):
        groups[sample.label].append(sample)
    return chance.sample(list(groups.values()), len(groups))


def _long_tail(groups: Groups) -> Groups:
    typical = sorted(map(len, groups))[len(groups) // 2]
    shares = (TAIL_RATIO ** (-rank / max(1, len(groups) - 1)) for rank in range(len(groups)))
    return [group[: max(1, round(typical * s))] for group, s in zip(groups, shares, strict=True)]


ORDERS: dict[str, Callable[[Groups], Groups]] = {
    "shuffled": lambda groups: groups,
    "sorted": lambda groups: groups,
    "absent": lambda groups: groups[: max(1, round(ABSENT_KEEPS * len(groups)))],
    "tail": _long_tail,
}


def arrange(samples: Sequence[Sample], order: str, seed: int) -> list[Sample]:
    """`order` is one of ORDERS, or a file that lists the images' paths."""
    if order not in ORDERS:
        return _as_listed(samples, Path(order))
    chance = random.Random(seed)
    stream = [sample for group in ORDERS[order](by_class(samples, chance)) for sample in group]
    return stream if order == "sorted" else chance.sample(stream, len(stream))


def _as_listed(samples: Sequence[Sample], listing: Path) -> list[Sample]:
    if not listing.is_file():
        raise InputError(f"--order is one of {', '.join(ORDERS)} or a file; {listing} is neither.")
    known = {unicodedata.normalize("NFC", s.name).removeprefix("./"): s for s in samples}
    with reading(listing) as text:
        lines = [line.strip().strip('"').replace("\\", "/") for line in cleaned(text).splitlines()]
    names = [line.removeprefix("./") for line in lines if line]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"{listing} lists {unknown[0]!r}, which is not among the labelled images.")
    return [known[name] for name in names]


def first_per_class(samples: Sequence[Sample], count: int | None, seed: int) -> list[Sample]:
    return [sample for group in by_class(samples, random.Random(seed)) for sample in group[:count]]
