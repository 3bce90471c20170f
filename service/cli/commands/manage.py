"""`clipshift tasks` and `clipshift snapshots`: manage a running server."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from clipshift.service.cli.common import (
    DEFAULT_URL,
    AsJson,
    ClassFile,
    InputError,
    Method,
    MethodOptions,
    Overwrite,
    Task,
    Templates,
    Url,
    connect,
    open_task,
    parse_options,
    print_advice,
    print_json,
    print_rows,
    stdout,
)
from clipshift.service.cli.files import read_spec

tasks = typer.Typer(help="Manage a server's tasks. Alone, it lists them.")
snapshots = typer.Typer(help="Manage a task's snapshots.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The snapshot's name.")]
# No variable sets this one, since it would silently apply to every later command.
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def _confirm(yes: bool, question: str) -> None:
    if not yes:
        typer.confirm(question, abort=True, err=True)


def _report(task: Mapping[str, Any]) -> None:
    stdout.print(
        f"{task['id']}: {len(task['classes'])} classes, version {task['version']}, "
        f"{task['images_seen']} images seen{', frozen' if task['frozen'] else ''}",
        soft_wrap=True,
    )
    print_advice(task["advice"])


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
    with connect(url) as shift:
        print_rows(shift.tasks(), columns, as_json)


@tasks.command()
def create(
    task: Task,
    classes: ClassFile = None,
    template: Templates = None,
    method: Method = None,
    options: MethodOptions = None,
    model: Annotated[str | None, typer.Option(help="One that the server runs.")] = None,
    from_snapshot: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Make it what this snapshot's file was."),
    ] = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Register class names, or copy a task from a snapshot."""
    if from_snapshot:
        if classes or template or method or options or model:
            raise InputError(
                "A snapshot has its own classes, template, method and model. "
                "Give only --from-snapshot."
            )
        with connect(url) as shift:
            _report(shift.create_task_from_snapshot(task, from_snapshot).status())
        return
    spec = read_spec(classes, options, template=template, method=method, model=model)
    with connect(url) as shift:
        _report(shift.create_task(task, **spec.model_dump()).status())


@tasks.command()
def show(task: Task, url: Url = DEFAULT_URL) -> None:
    """Print the task's spec and the state of its learning, as JSON."""
    with open_task(url, task) as found:
        print_json(found.status())


@tasks.command()
def change(
    task: Task,
    classes: ClassFile = None,
    template: Templates = None,
    merge: Annotated[
        list[str] | None,
        typer.Option(help="Give a class's labels to another, or rename it, as OLD=NEW."),
    ] = None,
    options: MethodOptions = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Replace, merge or rename classes, or change the template or options."""
    if not (classes or template or merge or options):
        raise InputError("Give --classes, --template, --merge or --option.")
    spec = read_spec(classes, None) if classes else None
    fields = spec.model_dump(include=spec.model_fields_set | {"classes"}) if spec else {}
    with open_task(url, task) as found:
        status: Mapping[str, Any] = found.status()
        for fixed in ("method", "model"):
            if fields.get(fixed) not in (None, status[fixed]):
                raise InputError(
                    f"{classes} names the {fixed} {fields[fixed]}, and the task's is "
                    f"{status[fixed]}. That cannot be changed: make a new task."
                )
        changed = found.change(
            fields.get("classes"),
            template=template or fields.get("template"),
            merge=_moves(merge or []),
            options=fields.get("options", {}) | parse_options(options),
        )
    _report(changed)


def _moves(pairs: Sequence[str]) -> dict[str, str]:
    if unclear := [pair for pair in pairs if pair.count("=") != 1]:
        raise InputError(f"Write --merge {unclear[0]} as OLD=NEW, with one '='.")
    return dict(pair.split("=") for pair in pairs)


@tasks.command()
def freeze(task: Task, url: Url = DEFAULT_URL) -> None:
    """Stop learning. The task goes on answering with its current version."""
    with open_task(url, task) as found:
        _report(found.change(frozen=True))


@tasks.command()
def unfreeze(task: Task, url: Url = DEFAULT_URL) -> None:
    """Learn again."""
    with open_task(url, task) as found:
        _report(found.change(frozen=False))


@tasks.command()
def adapt(task: Task, url: Url = DEFAULT_URL) -> None:
    """Wait until the task has learned from all the images that it has taken in."""
    with open_task(url, task) as found:
        _report(found.adapt())


@tasks.command()
def reset(task: Task, yes: Yes = False, url: Url = DEFAULT_URL) -> None:
    """Go back to zero-shot. Labels and snapshots stay."""
    _confirm(yes, f"Discard what {task} has learned from its stream?")
    with open_task(url, task) as found:
        _report(found.reset())


@tasks.command("delete")
def delete_task(task: Task, yes: Yes = False, url: Url = DEFAULT_URL) -> None:
    """Delete a task with its labels and snapshots."""
    _confirm(yes, f"Delete {task} with its labels and snapshots?")
    with open_task(url, task) as found:
        found.delete()
    stdout.print(f"Deleted {task}.")


@snapshots.command("list")
def list_snapshots(task: Task, url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """List a task's snapshots."""
    with open_task(url, task) as found:
        print_rows(found.snapshots(), ("name", "version", "created", "bytes"), as_json)


@snapshots.command()
def take(task: Task, name: Name, url: Url = DEFAULT_URL) -> None:
    """Keep the task as it is now."""
    with open_task(url, task) as found:
        taken = found.take_snapshot(name)
    stdout.print(f"{name} is version {taken['version']} of {task}.")


@snapshots.command()
def restore(
    task: Task,
    name: Name,
    keep_labels: Annotated[
        bool, typer.Option("--keep-labels", help="Keep the task's own labels too.")
    ] = False,
    yes: Yes = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Make the task what a snapshot was, and learn on from there."""
    replaced = "classes and learning" if keep_labels else "classes, labels and learning"
    _confirm(yes, f"Replace the {replaced} of {task} with those of {name}?")
    with open_task(url, task) as found:
        _report(restored := found.restore(name, keep_labels=keep_labels))
    stdout.print(f"What it replaced is the snapshot {restored['backup']}.", soft_wrap=True)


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
    output = output or Path(f"{task}-{name}.safetensors")
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists. Choose another --output, or add --overwrite.")
    with open_task(url, task) as found:
        found.download_snapshot(name, output)
    stdout.print(f"Wrote {output}.", soft_wrap=True)


@snapshots.command("import")
def import_file(
    task: Task,
    name: Name,
    file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)],
    url: Url = DEFAULT_URL,
) -> None:
    """Store a downloaded snapshot. Restore it to answer with it."""
    with open_task(url, task) as found:
        found.import_snapshot(name, file)
    stdout.print(f"Imported {name} into {task}.")


@snapshots.command("delete")
def delete_snapshot(task: Task, name: Name, yes: Yes = False, url: Url = DEFAULT_URL) -> None:
    """Delete a snapshot."""
    _confirm(yes, f"Delete the snapshot {name} of {task}?")
    with open_task(url, task) as found:
        found.delete_snapshot(name)
    stdout.print(f"Deleted {name}.")
