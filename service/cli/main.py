"""The entry point: the table of commands, and errors as one line with an exit code."""

import io
import logging
import sys
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from clipshift.adapters.cores import keep_threads_within_quota
from clipshift.adapters.errors import NotExportable
from clipshift.service.cli.commands import (
    classify,
    describe,
    download,
    evaluate,
    examples,
    export,
    manage,
    report,
    server,
)
from clipshift.service.cli.common import InputError, stderr, stdout
from clipshift.service.errors import REFUSALS, RETRYABLE, ServiceError, SetupError

FAILED, BAD_INPUT, UNAVAILABLE, REFUSED = 1, 2, 3, 4
_BY_STATUS = {500: FAILED, 401: REFUSED, 403: REFUSED} | dict.fromkeys(RETRYABLE, UNAVAILABLE)
_BAD_INPUT: tuple[type[Exception], ...] = (InputError, SetupError, NotExportable, *REFUSALS)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(server.serve)
app.command()(server.api)
app.command()(server.worker)
app.command()(classify.classify)
app.command()(report.report)
app.command()(export.export)
app.command("eval")(evaluate.evaluate)
app.command()(describe.describe)
app.command()(download.download)
app.add_typer(manage.tasks, name="tasks")
app.add_typer(examples.examples, name="examples")
app.add_typer(manage.snapshots, name="snapshots")


def _print_version(wanted: bool) -> None:
    if wanted:
        stdout.print(f"clipshift {version('clipshift')}")
        raise typer.Exit


@app.callback()
def _clipshift(
    _: Annotated[
        bool, typer.Option("--version", help="Print it.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Zero-shot image classification that gets more accurate on your own unlabelled images."""


def _fail(message: str, code: int) -> NoReturn:
    if message:  # empty when Typer has printed the help in its place
        stderr.print(f"Error: {' '.join(message.split())}", soft_wrap=True)
    sys.exit(code)


def main() -> None:
    keep_threads_within_quota()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name must not crash an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    # It logs each error that it raises, which would show the error twice.
    logging.getLogger("open_clip").addHandler(logging.NullHandler())
    try:
        sys.exit(app(standalone_mode=False))
    except typer.Abort:
        _fail("Nothing was changed. Add --yes to go ahead without the question.", FAILED)
    except typer.TyperException as error:
        _fail(error.format_message(), BAD_INPUT)
    except ServiceError as error:
        hint = " Set CLIPSHIFT_API_KEY." if error.code == "unauthorized" else ""
        _fail(error.message + hint, _BY_STATUS.get(error.status, BAD_INPUT))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error), BAD_INPUT)
    except _BAD_INPUT as error:
        _fail(str(error), BAD_INPUT)
