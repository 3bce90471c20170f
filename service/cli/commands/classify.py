"""`clipshift classify`: label a folder, in this process or on a server."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import clipshift
from clipshift.client import IMPORTED
from clipshift.service.cli import labelling, outputs, sorting, summary, teaching
from clipshift.service.cli.common import (
    ClassFile,
    Device,
    Holdout,
    InputError,
    Method,
    MethodOptions,
    Models,
    Overwrite,
    Templates,
    connect,
    option,
    progress_bars,
    stderr,
)
from clipshift.service.cli.evaluation.dataset import Sample, classes_of, read_samples
from clipshift.service.cli.files import (
    as_text,
    files_under,
    make_spec,
    read_spec,
)
from clipshift.service.cli.imports import import_engine
from clipshift.service.drafts import check_writable
from clipshift.service.images.files import identify
from clipshift.service.lists.text import plain
from clipshift.service.settings import Settings, load_settings
from clipshift.service.spec import TaskSpec
from clipshift.task import spec_of

Wanted = str | Path | TaskSpec  # an existing task's id, a snapshot's file, or a new task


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
    examples: Annotated[
        Path | None,
        typer.Option(exists=True, help="Labelled images: a folder for each class, or a CSV."),
    ] = None,
    holdout: Holdout = 0.0,
    save: Annotated[Path | None, typer.Option(help="Write what was learned to this file.")] = None,
    snapshot: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Answer with a saved file; learn nothing."),
    ] = None,
    copy_to: Annotated[
        Path | None, typer.Option(file_okay=False, help="Copy the images into a folder per class.")
    ] = None,
) -> None:
    """Adapt to a folder's images, then label them. Run it again to resume."""
    described = classes or template or method or options or model
    if task and not url:
        raise InputError("--task names a task on a server. Add --url.")
    if task and (described or snapshot):
        raise InputError(
            "A task has its own classes, template, method and model. Give only --task."
        )
    if snapshot and (described or examples or save):
        raise InputError(
            "A snapshot has its own classes, and learns nothing. Give only --snapshot."
        )
    if holdout and not examples:
        raise InputError("--holdout is a share of the labelled images. Add --examples.")
    settings = load_settings(model=model, device=device)
    samples = read_samples(examples) if examples else []
    wanted = task or snapshot or _spec(classes, samples, options, template=template, method=method)
    if isinstance(wanted, TaskSpec) and "model" in settings.model_fields_set:
        wanted.model = settings.model[0]
    outputs.check(output, {"list of classes": classes, "table of examples": examples}, overwrite)
    if save:
        _check_save(save, overwrite)
    paths = _files(folder, [output, classes, examples, save, snapshot], copy_to)

    with _open(settings, wanted, url) as shift, ExitStack() as stack:
        with progress_bars() as bars:
            images = labelling.Folder.read(paths, bars)
            if not images.images:
                raise InputError(f"None of the files in {folder} is a readable image.")
            name = images.name_for(url, _identity(wanted), *_stamps(samples, holdout))
            chosen = _task(shift, name, wanted)
            if samples:
                stderr.print(f"Examples: {teaching.teach(chosen, samples, holdout, bars)}.")
                chosen.adapt()
            # A local task ends with this process, so it leaves nothing to resume.
            journal = (
                stack.enter_context(labelling.journal_in(settings.cache_dir / name)) if url else {}
            )
            outcomes = labelling.label(
                chosen, images, journal, bars, IMPORTED if snapshot else None
            )
        if not (rows := list(outputs.rows_of(folder, outcomes))):
            raise InputError(f"None of the files in {folder} is a readable image.")
        outputs.write(output, rows, overwrite, settings.cache_dir)
        if copy_to:
            outputs.copy(outcomes, copy_to, chosen)
        if save:
            chosen.save(save)
            stderr.print(f"Saved {save}. Answer with it by --snapshot.", soft_wrap=True)
        ending = [*summary.on_answers(rows), *([] if snapshot else summary.on_task(chosen, rows))]
        if not task:  # only now: until the output is safe, the task is what a second run resumes
            chosen.delete()
    changed = sum(row["label"] not in (None, (row["zero_shot"] or row)["label"]) for row in rows)
    ending.append(
        f"Wrote {output}: {len(rows):,} labelled, {changed:,} changed from zero-shot, "
        f"{len(paths) - len(rows):,} skipped."
    )
    stderr.print("\n".join(ending), soft_wrap=True)


def _spec(
    classes: Path | None, samples: Sequence[Sample], options: list[str] | None, **given: Any
) -> TaskSpec:
    if classes or not samples:
        return read_spec(classes, options, **given)
    names = [name for name in classes_of(samples) if name != sorting.NO_CLASS]
    fields = {"classes": [{"id": name, "name": plain(name) or name} for name in names]}
    return make_spec(fields, options, **given)


def _check_save(save: Path, overwrite: bool) -> None:
    if save.suffix.lower() != ".safetensors":
        raise InputError("--save must end in .safetensors.")
    check_writable(save)
    if save.exists() and not overwrite:
        raise InputError(f"{save} exists. Choose another --save, or add --overwrite.")


def _files(folder: Path, ours: Sequence[Path | None], copy_to: Path | None) -> list[Path]:
    """Without the command's own files, and the copies that an earlier run made."""
    left_out = {path.resolve() for path in ours if path}
    paths = [path for path in files_under(folder) if path.resolve() not in left_out]
    if copy_to and (copies := copy_to.resolve()).is_relative_to(folder.resolve()):
        if copies == folder.resolve():
            raise InputError("--copy-to is the folder of images itself. Choose another.")
        paths = [path for path in paths if not path.resolve().is_relative_to(copies)]
    if not paths:
        raise InputError(f"{folder} holds no files.")
    return paths


@contextmanager
def _open(settings: Settings, wanted: Wanted, url: str | None) -> Iterator[clipshift.Client]:
    if url:
        stderr.print(f"Sending the images to {url}", soft_wrap=True)
        with connect(url) as shift:
            # A wrong address, key or task should show before a large folder is read.
            shift.task(wanted) if isinstance(wanted, str) else shift.tasks()
            yield shift
        return
    assert not isinstance(wanted, str)
    if isinstance(wanted, Path):
        models = [str(spec_of(wanted.read_bytes()).get("model"))]
    else:
        models = settings.model if wanted.model in (None, *settings.model) else [str(wanted.model)]
    stderr.print(f"Loading {', '.join(models)}", soft_wrap=True)
    import_engine()
    if isinstance(wanted, TaskSpec) and _uses_companion(wanted):
        from clipshift.service.worker.models import preload_companion

        preload_companion(settings)
    with clipshift.local(models, device=settings.device, cache_embeddings=True) as shift:
        yield shift


def _uses_companion(spec: TaskSpec) -> bool:
    return spec.method in (None, "auto") and spec.options.get("companion") is not False


def _identity(wanted: Wanted) -> object:
    if isinstance(wanted, Path):
        return identify(wanted.read_bytes())
    return wanted.model_dump() if isinstance(wanted, TaskSpec) else wanted


def _stamps(samples: Sequence[Sample], holdout: float) -> list[object]:
    """A run with other examples must not resume a task that has these."""
    return [holdout, *((s.name, as_text(s.label)) for s in samples)] if samples else []


def _task(shift: clipshift.Client, name: str, wanted: Wanted) -> clipshift.Task:
    if isinstance(wanted, str):
        return shift.task(wanted)
    if isinstance(wanted, TaskSpec):
        return shift.create_task(name, **wanted.model_dump())
    if any(known["id"] == name for known in shift.tasks()):  # from an interrupted run
        return shift.task(name)
    return shift.create_task_from_snapshot(name, wanted)
