"""`clipshift report`: what a task's holdout proves, as one page."""

from pathlib import Path
from typing import Annotated

import typer

from clipshift.service.cli import report_page
from clipshift.service.cli.common import (
    DEFAULT_URL,
    AsJson,
    InputError,
    Overwrite,
    Task,
    Url,
    open_task,
    print_json,
    stdout,
)
from clipshift.service.cli.files import check_replaceable
from clipshift.service.drafts import replacing


def report(
    task: Task,
    output: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Measure a task on its holdout. With --json, no page is written."""
    if not as_json:
        if output.suffix.lower() not in (".html", ".htm"):
            raise InputError("--output is a page, so it must end in .html. For JSON, use --json.")
        check_replaceable(output, report_page.OPENING, overwrite)
    with open_task(url, task) as found:
        status, measured = found.adapt(), found.report()
    if as_json:
        return print_json(measured)
    with replacing(output) as draft:
        draft.write_bytes(report_page.render(measured, status).encode())
    for line in report_page.headlines(measured) + measured["notes"]:
        stdout.print(line, soft_wrap=True)
    return stdout.print(f"Wrote {output}.", soft_wrap=True)
