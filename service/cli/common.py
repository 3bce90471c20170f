"""What the commands share: options, settings and the terminal."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

import clipshift
from clipshift.service.results import Advice
from clipshift.service.settings import DEFAULT_MODEL, load_settings

DEFAULT_URL = "http://127.0.0.1:8000"

# Markup is off, since file and class names may hold brackets.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


class InputError(Exception):
    """A file or an option that the user gave cannot be used."""


def option(name: str, text: str, **more: Any) -> Any:
    """`--some-name`, which is also the variable CLIPSHIFT_SOME_NAME."""
    variable = f"CLIPSHIFT_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", help=text, envvar=variable, **more)


Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        help="SigLIP2-B-16, ViT-B-16, ViT-B-32, ViT-L-14, RN50, name:tag, hf-hub:repo or a folder. "
        "Add +fast to trade accuracy for speed. Repeat it for more; the first is the default.",
        show_default=DEFAULT_MODEL,
    ),
]
Device = Annotated[str | None, option("device", "cpu, cuda or cuda:N.", show_default="auto")]
Templates = Annotated[
    list[str] | None,
    typer.Option(
        "--template",
        help="A sentence with {} for the class name. Repeat it for more.",
        # Not `envvar`, which would split the sentence into a list of words.
        callback=lambda given: given or os.environ.get("CLIPSHIFT_TEMPLATE", "").splitlines(),
    ),
]
MethodOptions = Annotated[
    list[str] | None, option("option", "A method's option, as NAME=VALUE. Repeat it for more.")
]
ClassFile = Annotated[
    Path | None, option("classes", "Class names: text, CSV, or a JSON list or task spec.")
]
Method = Annotated[str | None, option("method", "How to adapt.", show_default="auto")]
AsJson = Annotated[bool, option("json", "Print JSON in place of the table.")]
Url = Annotated[str, option("url", "The server. Its key is read from CLIPSHIFT_API_KEY.")]
Task = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a file that is in the way.")]


def _a_share(given: float) -> float:
    if not 0 <= given <= 1:
        raise typer.BadParameter("give a share from 0 to 1, such as 0.3")
    return given


Holdout = Annotated[
    float,
    typer.Option(
        help="The share of each class to measure on, and never learn from.", callback=_a_share
    ),
]


@contextlib.contextmanager
def connect(url: str) -> Iterator[clipshift.Client]:
    settings = load_settings()
    key = settings.api_key[0].get_secret_value() if settings.api_key else None
    # The server gives up first, and says why.
    with clipshift.connect(url, key, timeout=settings.request_timeout + 30) as shift:
        yield shift


@contextlib.contextmanager
def open_task(url: str, task_id: str) -> Iterator[clipshift.Task]:
    with connect(url) as shift:
        yield shift.task(task_id)


def parse_options(pairs: Sequence[str] | None) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"Write --option {pair} as NAME=VALUE.")
        options[name] = value
        with contextlib.suppress(ValueError):  # a bare word is a string
            options[name] = json.loads(value)
    return options


def print_json(data: object) -> None:
    stdout.print_json(data=data, ensure_ascii=stdout.options.ascii_only)


def print_rows(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    if as_json:
        return print_json(rows)
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column.replace("_", " "), overflow="fold")
    for row in rows:
        table.add_row(*("" if row[column] is None else str(row[column]) for column in columns))
    return stdout.print(table)


def print_advice(advice: Sequence[Advice]) -> None:
    for item in advice:
        stderr.print(f"Note: {item['message']}", soft_wrap=True)


def progress_bars() -> Progress:
    return Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=stderr)
