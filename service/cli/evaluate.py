"""`clipshift eval`: replay labelled images with the labels hidden, and compare methods."""

from pathlib import Path
from typing import Annotated

import typer

from service.cli import dataset
from service.cli.common import (
    ClassFile,
    Device,
    InputError,
    MethodOptions,
    Models,
    Templates,
    load_settings,
    option,
    parse_options,
)
from service.cli.files import read_classes
from service.spec import TaskSpec, parse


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
    model: Models = None,
    device: Device = None,
    as_json: Annotated[bool, option("json", "Print JSON in place of the table.")] = False,
    predictions: Annotated[Path | None, option("predictions", "Write each answer as CSV.")] = None,
    plot: Annotated[Path | None, option("plot", "Draw accuracy over the stream.")] = None,
) -> None:
    """Replay labelled images as an unlabelled stream, and compare methods with zero-shot."""
    settings = load_settings(model=model, device=device)
    for output in (predictions, plot):
        if output and not output.parent.is_dir():
            raise InputError(f"Cannot write {output}: there is no folder {output.parent}.")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError("--plot writes .png, .svg or .pdf.")
    samples = dataset.read_samples(source)
    fields = read_classes(classes) if classes else {"classes": dataset.classes_of(samples)}
    spec = parse(TaskSpec, fields | ({"template": template} if template else {}))
    spec.options |= parse_options(options)
    stream = dataset.arrange(dataset.with_class_ids(samples, spec), order, seed)
    taught = dataset.with_class_ids(dataset.read_samples(examples), spec) if examples else []

    from service.cli import comparison, report

    taught = dataset.first_per_class(taught, shots, seed)
    result = comparison.compare(settings, spec, method or [], stream, taught, batch_size)
    report.show(result, {"order": order, "seed": seed, "batch_size": batch_size}, as_json)
    if predictions:
        report.write_predictions(result, predictions)
    if plot:
        report.draw(result, plot)
