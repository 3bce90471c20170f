"""`clipshift export`: a snapshot as one ONNX file."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from clipshift.service.cli.common import InputError, Overwrite, stderr, stdout
from clipshift.service.cli.files import check_replaceable
from clipshift.service.drafts import replacing
from clipshift.service.settings import load_settings


def export(
    snapshot: Annotated[Path, typer.Argument(metavar="FILE", help="A snapshot of the task.")],
    output: Annotated[
        Path | None,
        typer.Option(help="The file to write.", show_default="FILE, as .onnx or .small.onnx"),
    ] = None,
    small: Annotated[
        bool, typer.Option("--small", help="Only the companion and a head: quicker, less exact.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a snapshot's classifier, from pixels to scores, as one file for ONNX Runtime."""
    data = snapshot.read_bytes()
    output = output or snapshot.with_suffix(".small.onnx" if small else ".onnx")
    if output.exists() and output.samefile(snapshot):
        raise InputError(f"{output} is the snapshot itself. Choose another --output.")

    from clipshift.adapters.core.snapshot import read_header
    from clipshift.adapters.export.classifier import OPENING, to_onnx
    from clipshift.adapters.export.small import shrink
    from clipshift.service.worker.models import describe_model, load_models

    check_replaceable(output, OPENING.decode(), overwrite)
    settings = load_settings(model=[str(read_header(data).spec.get("model"))], device="cpu")
    with stderr.status("Exporting. The first time with a model takes longest."):
        models = load_models(settings)
        (backbone,) = models.backbones
        opened = models.open_snapshot(data, backbone)
        version, buffer = opened.version, opened.buffer
        scorer, distilled = shrink(version, buffer) if small else (version.scorer, None)
        resize = msgspec.to_builtins(describe_model(backbone).preprocessing)
        notes = {"resize": resize, "model": backbone.name, "version": version.number}
        file = to_onnx(scorer, version.method, buffer.images, notes, settings.cache_dir)
    with replacing(output) as draft:
        draft.write_bytes(file)
    stdout.print(f"Wrote {output} ({len(file) / 1e6:,.0f} MB).", soft_wrap=True)
    if distilled:
        stdout.print(
            f"It agrees with the task on {distilled.agreement:.1%} of "
            f"{len(distilled.landmarks):,} images, each answered by a head fitted without it.",
            soft_wrap=True,
        )
