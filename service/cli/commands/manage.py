"""`clipshift tasks` and `clipshift snapshots`: manage a running server."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from clipshift.service.cli.common import (
    AsJson,
    ClassFile,
    InputError,
    Method,
    MethodOptions,
    Overwrite,
    Templates,
    parse_options,
    stdout,
)
from clipshift.service.cli.files import read_classes, read_spec, replacing
from clipshift.service.cli.remote import DEFAULT_URL, Url, connect, task_path, wait_for_learning

tasks = typer.Typer(help="Manage a server's tasks. Alone, it lists them.")
snapshots = typer.Typer(help="Manage a task's snapshots.", no_args_is_help=True)

Task = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The snapshot's name.")]
# No variable sets this one, since it would silently apply to every later command.
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def _ask(url: str, method: str, path: str, **options: Any) -> Any:
    with connect(url) as remote:
        return remote.json(method, path, **options)


def _delete(url: str, path: str) -> None:
    with connect(url) as remote:
        remote.request("DELETE", path)


def _confirm(yes: bool, question: str) -> None:
    if not yes:
        typer.confirm(question, abort=True, err=True)


def _print_json(data: object) -> None:
    stdout.print_json(data=data, ensure_ascii=stdout.options.ascii_only)


def _list(rows: list[dict[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    if as_json:
        return _print_json(rows)
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column.replace("_", " "), overflow="fold")
    for row in rows:
        table.add_row(*(str(row[column]) for column in columns))
    return stdout.print(table)


def _report(task: dict[str, Any]) -> None:
    stdout.print(
        f"{task['id']}: {len(task['classes'])} classes, version {task['version']}, "
        f"{task['images_seen']} images seen{', frozen' if task['frozen'] else ''}",
        soft_wrap=True,
    )


@tasks.callback(invoke_without_command=True)
def _tasks(context: typer.Context, url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_tasks(url, as_json)
    elif (source := context.get_parameter_source("url")) and source.name == "COMMANDLINE":
        # Ignoring it would send the command to the wrong server.
        raise InputError(f"Put --url after `{context.invoked_subcommand}`.")


@tasks.command("list")
def list_tasks(url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """List the tasks."""
    columns = ("id", "model", "version", "images_seen", "frozen", "learning")
    _list(_ask(url, "GET", "/tasks")["tasks"], columns, as_json)


@tasks.command()
def create(
    task: Task,
    classes: ClassFile,
    template: Templates = None,
    method: Method = None,
    options: MethodOptions = None,
    model: Annotated[str | None, typer.Option(help="One that the server runs.")] = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Register class names. Repeating the same command changes nothing."""
    spec = read_spec(classes, options, template=template, method=method, model=model)
    _report(_ask(url, "POST", "/tasks", json={"id": task} | spec.model_dump()))


@tasks.command()
def show(task: Task, url: Url = DEFAULT_URL) -> None:
    """Print the task's spec and the state of its learning, as JSON."""
    _print_json(_ask(url, "GET", task_path(task)))


@tasks.command()
def change(
    task: Task, classes: ClassFile = None, options: MethodOptions = None, url: Url = DEFAULT_URL
) -> None:
    """Replace the whole list of classes, or change options."""
    if not classes and not options:
        raise InputError("Give --classes or --option.")
    listed = read_classes(classes).get("classes", []) if classes else None
    changes = {"classes": listed, "options": parse_options(options) or None}
    _report(_ask(url, "PATCH", task_path(task), json=changes))


@tasks.command()
def freeze(task: Task, url: Url = DEFAULT_URL) -> None:
    """Stop learning. The task goes on answering with its current version."""
    _report(_ask(url, "PATCH", task_path(task), json={"frozen": True}))


@tasks.command()
def unfreeze(task: Task, url: Url = DEFAULT_URL) -> None:
    """Learn again."""
    _report(_ask(url, "PATCH", task_path(task), json={"frozen": False}))


@tasks.command()
def adapt(task: Task, url: Url = DEFAULT_URL) -> None:
    """Wait until the task has learned from all the images that it has taken in."""
    with connect(url) as remote:
        _report(wait_for_learning(remote, task))


@tasks.command()
def reset(task: Task, yes: Yes = False, url: Url = DEFAULT_URL) -> None:
    """Go back to zero-shot. Labels and snapshots stay."""
    _confirm(yes, f"Discard what {task} has learned from its stream?")
    _report(_ask(url, "POST", task_path(task, "reset")))


@tasks.command("delete")
def delete_task(task: Task, yes: Yes = False, url: Url = DEFAULT_URL) -> None:
    """Delete a task with its labels and snapshots."""
    _confirm(yes, f"Delete {task} with its labels and snapshots?")
    _delete(url, task_path(task))
    stdout.print(f"Deleted {task}.")


@snapshots.command("list")
def list_snapshots(task: Task, url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """List a task's snapshots."""
    found = _ask(url, "GET", task_path(task, "snapshots"))["snapshots"]
    _list(found, ("name", "version", "created", "bytes"), as_json)


@snapshots.command()
def take(task: Task, name: Name, url: Url = DEFAULT_URL) -> None:
    """Name the task's current version."""
    taken = _ask(url, "POST", task_path(task, "snapshots"), json={"name": name})
    stdout.print(f"{name} is version {taken['version']} of {task}.")


@snapshots.command()
def restore(task: Task, name: Name, yes: Yes = False, url: Url = DEFAULT_URL) -> None:
    """Go back to a snapshot, and learn on from there."""
    _confirm(yes, f"Replace what {task} has learned with {name}?")
    _report(_ask(url, "POST", task_path(task, "snapshots", name, "restore")))


@snapshots.command()
def download(
    task: Task,
    name: Name,
    output: Annotated[
        Path | None, typer.Option(help="The file to write.", show_default="TASK-NAME.safetensors")
    ] = None,
    overwrite: Overwrite = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Save a snapshot as a file. It holds embeddings of the task's images."""
    path, output = task_path(task, "snapshots", name), output or Path(f"{task}-{name}.safetensors")
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists. Choose another --output, or add --overwrite.")
    with connect(url) as remote, replacing(output) as draft:
        draft.write_bytes(remote.request("GET", path).content)
    stdout.print(f"Wrote {output}.", soft_wrap=True)


@snapshots.command("import")
def import_file(
    task: Task,
    name: Name,
    file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)],
    url: Url = DEFAULT_URL,
) -> None:
    """Store a downloaded snapshot. Restore it to answer with it."""
    headers = {"Content-Type": "application/octet-stream"}
    _ask(url, "PUT", task_path(task, "snapshots", name), content=file.read_bytes(), headers=headers)
    stdout.print(f"Imported {name} into {task}.")


@snapshots.command("delete")
def delete_snapshot(task: Task, name: Name, yes: Yes = False, url: Url = DEFAULT_URL) -> None:
    """Delete a snapshot."""
    _confirm(yes, f"Delete the snapshot {name} of {task}?")
    _delete(url, task_path(task, "snapshots", name))
    stdout.print(f"Deleted {name}.")
