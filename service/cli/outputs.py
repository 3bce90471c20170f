"""What `clipshift classify` writes: its table of answers, and copies of the images."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import clipshift
from clipshift.service.cli import sorting
from clipshift.service.cli.common import InputError, stderr
from clipshift.service.cli.files import as_text, check_replaceable, files_under, write_table
from clipshift.service.cli.labelling import Row
from clipshift.service.drafts import replacing
from clipshift.service.images.files import identify, read_image_file

COLUMNS = ("path", "label", "score", "zero_shot_label", "zero_shot_score", "image_id")
# For the tasks that report them.
OPTIONAL_COLUMNS = ("fit", "state_label", "object_label", "answered_by")
# How each format begins, by which an earlier output is told from a file of the user's.
OPENINGS = {".csv": ",".join(COLUMNS), ".jsonl": '{"image_id": "'}


def check(output: Path, inputs: Mapping[str, Path | None], overwrite: bool) -> None:
    if not (opening := OPENINGS.get(output.suffix.lower())):
        raise InputError("--output must end in .csv or .jsonl.")
    for role, path in inputs.items():
        if path and output.exists() and output.samefile(path):
            raise InputError(f"{output} is the {role}. Choose another --output.")
    check_replaceable(output, opening, overwrite)


def copy(outcomes: Mapping[Path, Row | str], copy_to: Path, task: clipshift.Task) -> None:
    classes: Sequence[Any] = task.status()["classes"]
    folders = sorting.folder_names([entry["id"] for entry in classes])
    # Under any class, since the user may have moved an earlier copy to the right one.
    earlier = files_under(copy_to) if copy_to.is_dir() else []
    sorted_already = {identify(read_image_file(path)) for path in earlier if path.is_file()}
    copied = [
        row["image_id"] not in sorted_already
        and sorting.copy_into(copy_to / folders[row["label"]], path) is not None
        for path, row in outcomes.items()
        if not isinstance(row, str)
    ]
    there = (
        f", and {copied.count(False):,} were there already and stay as sorted"
        if False in copied
        else ""
    )
    stderr.print(f"Copied {sum(copied):,} images to {copy_to}{there}.", soft_wrap=True)


def rows_of(folder: Path, outcomes: Mapping[Path, Row | str]) -> Iterator[Row]:
    for path, outcome in outcomes.items():
        name = as_text(path.relative_to(folder).as_posix())
        if isinstance(outcome, str):
            stderr.print(f"Skipped {name}: {outcome}", soft_wrap=True)
        else:
            yield {"image_id": outcome["image_id"], "path": name, **outcome}


def write(output: Path, rows: list[Row], overwrite: bool, cache: Path) -> None:
    """An earlier output may hold the user's corrections, so it is kept unless it is as written."""
    receipt = cache / "outputs" / hashlib.sha256(bytes(output.resolve())).hexdigest()
    with replacing(output) as draft:
        _write_rows(draft, rows)
        written = _digest(draft)
        if not overwrite and output.exists() and output.stat().st_size:
            ours = {written, receipt.read_bytes() if receipt.exists() else None}
            if _digest(output) not in ours:
                kept = sorting.copy_into(output.parent, output, f"{output.stem} (edited)")
                if kept:
                    stderr.print(
                        f"{output} may have been edited. Kept it as {kept}.", soft_wrap=True
                    )
    with suppress(OSError):  # which only costs a needless copy next time
        receipt.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        receipt.write_bytes(written)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _write_rows(path: Path, rows: list[Row]) -> None:
    if path.suffix.lower() == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return
    columns = [*COLUMNS, *(name for name in OPTIONAL_COLUMNS if name in _flat(rows[0]))]
    write_table(path, columns, ([*map(_flat(row).get, columns)] for row in rows))


def _flat(row: Row) -> Row:
    nested = (name for name in ("zero_shot", "state", "object") if row.get(name))
    return row | {f"{name}_{field}": row[name][field] for name in nested for field in row[name]}
