"""The entry point: the table of commands, and errors as one line with an exit code."""

import sys

import typer

from adapters.errors import InvalidTask, ModelError
from service.cli import evaluate, server
from service.cli.common import InputError, stderr
from service.errors import RETRYABLE, ServiceError, SetupError

BAD_INPUT, UNAVAILABLE = 2, 3

app = typer.Typer(
    help="Zero-shot image classification that gets more accurate on your own unlabelled images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(server.serve)
app.command()(server.api)
app.command()(server.worker)
app.command("eval")(evaluate.evaluate)


def main() -> None:
    try:
        app()
    except (InputError, InvalidTask, ModelError, SetupError, ServiceError, OSError) as error:
        stderr.print(f"Error: {' '.join(str(error).split())}", soft_wrap=True)
        retryable = isinstance(error, ServiceError) and error.status in RETRYABLE
        sys.exit(UNAVAILABLE if retryable else BAD_INPUT)
