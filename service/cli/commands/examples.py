"""`clipshift examples`: a task's labelled images."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from clipshift.service import limits
from clipshift.service.cli import teaching
from clipshift.service.cli.common import (
    DEFAULT_URL,
    AsJson,
    Holdout,
    InputError,
    Task,
    Url,
    open_task,
    print_advice,
    print_rows,
    progress_bars,
    stdout,
)
from clipshift.service.cli.evaluation.dataset import read_samples
from clipshift.service.cli.files import files_under
from clipshift.service.images.files import identify, read_image_file
from clipshift.service.results import Purpose

examples = typer.Typer(help="Manage a task's labelled images.", no_args_is_help=True)


@examples.command()
def add(
    task: Task,
    source: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER_OR_CSV",
            exists=True,
            help="A folder for each class, or a table of path and label.",
        ),
    ],
    holdout: Holdout = 0.0,
    url: Url = DEFAULT_URL,
) -> None:
    """Teach a task with labelled images. Repeating the command changes nothing."""
    samples = read_samples(source)
    with open_task(url, task) as found:
        with progress_bars() as bars:
            taught = teaching.teach(found, samples, holdout, bars)
        status = found.adapt()
    stdout.print(f"Added to {task}: {taught}.", soft_wrap=True)
    if status["frozen"]:
        stdout.print("The task is frozen, so it learns from them only once it is unfrozen.")
    if status["holdout"]:
        stdout.print(f"For its accuracy, run: clipshift report {task}", soft_wrap=True)
    print_advice(status["advice"])


@examples.command("list")
def list_examples(task: Task, url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """List the labels, from examples and from feedback."""
    columns = ("image_id", "filename", "label", "holdout", "set_aside")
    with open_task(url, task) as found:
        names = {image.image_id: image.filename for image in found.images(labelled=True)}
        named = [
            msgspec.structs.replace(e, filename=names.get(e.image_id)) for e in found.examples()
        ]
    print_rows([{name: getattr(e, name) for name in columns} for e in named], columns, as_json)


@examples.command()
def remove(
    task: Task,
    images: Annotated[
        list[str], typer.Argument(metavar="IMAGE...", help="Image ids, files or folders.")
    ],
    url: Url = DEFAULT_URL,
) -> None:
    """Take labels back. The images stay in the task."""
    with open_task(url, task) as found:
        labelled, wanted = {example.image_id for example in found.examples()}, set[str]()
        for image in images:
            if not (own := labelled & _image_ids(image)):
                raise InputError(f"{task} has no label for {image}. Nothing was removed.")
            wanted |= own
        for image_id in sorted(wanted):
            found.remove_example(image_id)
    stdout.print(f"Took back {len(wanted):,} of the {len(labelled):,} labels of {task}.")


def _image_ids(image: str) -> set[str]:
    if not (path := Path(image)).exists():
        return {image}
    files = files_under(path) if path.is_dir() else [path]
    return {identify(read_image_file(file)) for file in files if file.is_file()}


@examples.command()
def suggest(
    task: Task,
    count: Annotated[int, typer.Option("--count", "-n", min=1, max=limits.SUGGESTIONS)] = 12,
    purpose: Annotated[
        Purpose,
        typer.Option(help="The labels that help most, a fair sample, or labels that look wrong."),
    ] = "teach",
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """List the images to label next, best first."""
    with open_task(url, task) as found:
        rows = msgspec.to_builtins(found.suggestions(count, purpose))
    columns = ["image_id", "filename", "label", "score"]
    if purpose == "recheck":
        rows = [row | {"given": row["example"]["label"]} for row in rows]
        columns.append("given")
    print_rows(rows, columns, as_json)
