"""`clipshift eval`: replay labelled images with the labels hidden, and compare methods."""

from pathlib import Path
from typing import Annotated

import typer

from clipshift.service.cli.common import (
    AsJson,
    ClassFile,
    Device,
    InputError,
    MethodOptions,
    Models,
    Templates,
    option,
    parse_options,
    stderr,
)
from clipshift.service.cli.evaluation import dataset
from clipshift.service.cli.files import read_classes
from clipshift.service.cli.imports import import_engine
from clipshift.service.drafts import check_writable
from clipshift.service.settings import load_settings
from clipshift.service.spec import TaskSpec, parse


def evaluate(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER", exists=True, help="A folder per class, or a CSV of path and label."
        ),
    ],
    classes: ClassFile = None,
    template: Templates = None,
    method: Annotated[
        list[str] | None,
        option("method", "Repeat it to compare several.", show_default="the service's default"),
    ] = None,
    options: MethodOptions = None,
    order: Annotated[
        str, option("order", "shuffled, sorted, absent, tail, or a file that lists the images.")
    ] = "shuffled",
    seed: Annotated[int, option("seed", "Seeds the order and the choice of examples.")] = 0,
    batch_size: Annotated[int, option("batch-size", "Images per request.", min=1, max=256)] = 32,
    examples: Annotated[
        Path | None, option("examples", "Labelled images to learn from first.", exists=True)
    ] = None,
    shots: Annotated[int | None, option("shots", "Examples per class, at most.", min=1)] = None,
    unseen: Annotated[
        list[str] | None,
        typer.Option("--unseen", help="Leave out this class's examples. Repeat it for more."),
    ] = None,
    adapt_on: Annotated[
        Path | None,
        option("adapt-on", "Learn from all of this folder first, then only score.", exists=True),
    ] = None,
    recipe: Annotated[
        str | None,
        option("recipe", "online, offline or paper.", show_default="offline with --adapt-on"),
    ] = None,
    model: Models = None,
    device: Device = None,
    as_json: AsJson = False,
    predictions: Annotated[Path | None, option("predictions", "Write each answer as CSV.")] = None,
    plot: Annotated[Path | None, option("plot", "Draw accuracy over the stream.")] = None,
) -> None:
    """Replay labelled images as an unlabelled stream, and compare methods with zero-shot."""
    settings = load_settings(model=model, device=device)
    for output in (predictions, plot):
        if output:
            check_writable(output)
    if (shots or unseen) and not examples:
        raise InputError("--shots and --unseen choose among --examples, so give those too.")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError("--plot writes .png, .svg or .pdf.")
    # Only now, since they are slow to import.
    import_engine()
    from clipshift.service.cli.evaluation import comparison, report

    samples = dataset.read_samples(source)
    fields = read_classes(classes) if classes else {"classes": dataset.classes_of(samples)}
    spec = parse(TaskSpec, fields | ({"template": template} if template else {}))
    spec.options |= parse_options(options) | ({"recipe": recipe} if recipe else {})
    if spec.options.get("recipe") in ("offline", "paper") and not (adapt_on or examples):
        raise InputError("That recipe trains once, so it needs --adapt-on or --examples.")
    stream = dataset.arrange(dataset.with_class_ids(samples, spec), order, seed)
    taught = dataset.with_class_ids(dataset.read_samples(examples), spec) if examples else []
    taught = dataset.first_per_class(
        dataset.without_classes(taught, unseen or [], spec), shots, seed
    )
    stream, left_out = _without_examples(stream, taught)
    pool = dataset.read_pool(adapt_on) if adapt_on else []

    result = comparison.compare(settings, spec, method or [], stream, taught, batch_size, pool)
    protocol = {"order": order, "seed": seed, "batch_size": batch_size}
    protocol |= {"examples_left_out": left_out} if examples else {}
    report.show(result, protocol | ({"adapted_on": len(pool)} if pool else {}), as_json)
    if predictions:
        report.write_predictions(result, predictions)
    if plot:
        report.draw(result, plot)


def _without_examples(
    stream: list[dataset.Sample], examples: list[dataset.Sample]
) -> tuple[list[dataset.Sample], int]:
    """The images to score, and how many others there were."""
    from clipshift.service.cli.evaluation import copies

    known = copies.copies_of([s.path for s in examples], [s.path for s in stream])
    if not (scored := [sample for sample in stream if sample.path not in known]):
        raise InputError(
            f"All {len(stream):,} images are examples or copies of them, so none is left to score. "
            "Give other --examples, or take only a few of each class with --shots."
        )
    if left_out := len(stream) - len(scored):
        stderr.print(f"Left out {left_out:,} images that are examples or copies of them.")
    return scored, left_out
