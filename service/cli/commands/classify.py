"""`clipshift classify`: label a folder, in this process or on a server."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import clipshift
from clipshift.service.cli import labelling
from clipshift.service.cli.common import (
    ClassFile,
    Device,
    InputError,
    Method,
    MethodOptions,
    Models,
    Overwrite,
    Templates,
    connect,
    option,
    print_advice,
    progress_bars,
    stderr,
)
from clipshift.service.cli.files import (
    as_text,
    files_under,
    read_spec,
    write_table,
)
from clipshift.service.cli.labelling import Row
from clipshift.service.drafts import check_writable, replacing
from clipshift.service.settings import Settings, load_settings
from clipshift.service.spec import TaskSpec

if TYPE_CHECKING:
    from clipshift.service.api.schema import TaskReply

COLUMNS = ("path", "label", "score", "zero_shot_label", "zero_shot_score", "image_id")
OPTIONAL_COLUMNS = ("fit", "state_label", "object_label")  # for the methods that report them
# How each format begins, by which an earlier output is told from a file of the user's.
OPENINGS = {".csv": ",".join(COLUMNS), ".jsonl": '{"image_id": "'}


def classify(
    folder: Annotated[
        Path,
        typer.Argument(metavar="FOLDER", exists=True, file_okay=False, help="Subfolders included."),
    ],
    classes: ClassFile = None,
    output: Annotated[Path, option("output", "A .csv or .jsonl file.")] = Path("labels.csv"),
    overwrite: Overwrite = False,
    template: Templates = None,
    method: Method = None,
    options: MethodOptions = None,
    model: Models = None,
    device: Device = None,
    url: Annotated[str | None, option("url", "Use this server in place of a local model.")] = None,
    task: Annotated[
        str | None, option("task", "With --url: use, and teach, an existing task.")
    ] = None,
) -> None:
    """Adapt to a folder's images, then label them. Run it again to resume."""
    if task and not url:
        raise InputError("--task names a task on a server. Add --url.")
    if task and (classes or template or method or options or model):
        raise InputError(
            "A task has its own classes, template, method and model. Give only --task."
        )
    settings = load_settings(model=model, device=device)
    wanted = task or read_spec(classes, options, template=template, method=method)
    _check_output(output, classes, overwrite)
    ours = {path.resolve() for path in (output, classes) if path}
    paths = [path for path in files_under(folder) if path.resolve() not in ours]
    if not paths:
        raise InputError(f"{folder} holds no files.")

    if isinstance(wanted, TaskSpec) and "model" in settings.model_fields_set:
        wanted.model = settings.model[0]

    with _open(settings, wanted, url) as shift, ExitStack() as stack:
        with progress_bars() as bars:
            images = labelling.Folder.read(paths, bars)
            if not images.images:
                raise InputError(f"None of the files in {folder} is a readable image.")
            fields = wanted.model_dump() if isinstance(wanted, TaskSpec) else None
            name = images.name_for(url, fields or task)
            chosen = shift.create_task(name, **fields) if fields else shift.task(str(task))
            # A local task ends with this process, so it leaves nothing to resume.
            journal = (
                stack.enter_context(labelling.journal_in(settings.cache_dir / name)) if url else {}
            )
            outcomes = labelling.label(chosen, images, journal, bars)
        if not (rows := list(_rows(folder, outcomes))):
            raise InputError(f"None of the files in {folder} is a readable image.")
        with replacing(output) as draft:
            _write(draft, output.suffix.lower(), rows)
        status = chosen.status()
        if fields:  # only now: until the output is safe, the task is what a second run resumes
            chosen.delete()
    _summarise(rows, len(paths) - len(rows), status, output)


def _check_output(output: Path, classes: Path | None, overwrite: bool) -> None:
    if not (opening := OPENINGS.get(output.suffix.lower())):
        raise InputError("--output must end in .csv or .jsonl.")
    check_writable(output)
    if not output.exists():
        return
    if classes and output.samefile(classes):
        raise InputError(f"{output} is the list of classes. Choose another --output.")
    with output.open("rb") as file:
        begins = file.read(len(opening))
    if begins not in (b"", opening.encode()) and not overwrite:
        raise InputError(
            f"{output} is not an earlier output. Choose another --output, or add --overwrite."
        )


@contextmanager
def _open(settings: Settings, task: str | TaskSpec, url: str | None) -> Iterator[clipshift.Client]:
    if url:
        stderr.print(f"Sending the images to {url}", soft_wrap=True)
        with connect(url) as shift:
            # A wrong address, key or task should show before a large folder is read.
            shift.task(task) if isinstance(task, str) else shift.tasks()
            yield shift
        return
    assert isinstance(task, TaskSpec)
    models = settings.model if task.model in (None, *settings.model) else [str(task.model)]
    stderr.print(f"Loading {', '.join(models)}", soft_wrap=True)
    with clipshift.local(models, device=settings.device, cache_embeddings=True) as shift:
        yield shift


def _rows(folder: Path, outcomes: Mapping[Path, Row | str]) -> Iterator[Row]:
    for path, outcome in outcomes.items():
        name = as_text(path.relative_to(folder).as_posix())
        if isinstance(outcome, str):
            stderr.print(f"Skipped {name}: {outcome}", soft_wrap=True)
        else:
            yield {"image_id": outcome["image_id"], "path": name, **outcome}


def _write(path: Path, suffix: str, rows: list[Row]) -> None:
    if suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return
    columns = [*COLUMNS, *(name for name in OPTIONAL_COLUMNS if name in _flat(rows[0]))]
    write_table(path, columns, ([*map(_flat(row).get, columns)] for row in rows))


def _flat(row: Row) -> Row:
    nested = (name for name in ("zero_shot", "state", "object") if name in row)
    return row | {f"{name}_{field}": row[name][field] for name in nested for field in row[name]}


def _summarise(rows: list[Row], skipped: int, status: "TaskReply", output: Path) -> None:
    if withheld := status["withheld"]:
        stderr.print(f"The last update was withheld. {withheld['message']}", soft_wrap=True)
    if needed := status["waiting_for"]:
        stderr.print(f"These are zero-shot answers, since the method needs {needed}.")
    print_advice(status["advice"])
    counts = Counter(row["label"] or "none of these" for row in rows).most_common()
    mix = ", ".join(f"{label} {count:,}" for label, count in counts[:10])
    changed = sum(row["label"] not in (None, row["zero_shot"]["label"]) for row in rows)
    stderr.print(f"{mix}{', ...' if len(counts) > 10 else ''}", soft_wrap=True)
    stderr.print(
        f"Wrote {output}: {len(rows):,} labelled, {changed:,} changed from zero-shot, "
        f"{skipped:,} skipped.",
        soft_wrap=True,
    )
