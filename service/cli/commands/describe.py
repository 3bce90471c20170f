"""`clipshift describe`: a local language model writes sentences about each class."""

import json
from pathlib import Path
from typing import Annotated

from clipshift.service import limits
from clipshift.service.cli.common import (
    ClassFile,
    Device,
    InputError,
    Overwrite,
    option,
    progress_bars,
    stderr,
)
from clipshift.service.cli.files import read_spec
from clipshift.service.drafts import check_writable, replacing
from clipshift.service.settings import load_settings

DEFAULT_LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def describe(
    classes: ClassFile = None,
    output: Annotated[Path, option("output", "The task spec to write.")] = Path("described.json"),
    count: Annotated[
        int, option("count", "Descriptions per class.", min=1, max=limits.DESCRIPTIONS)
    ] = 8,
    language_model: Annotated[
        str, option("language-model", "A causal Hugging Face model, by name or folder.")
    ] = DEFAULT_LANGUAGE_MODEL,
    seed: Annotated[int, option("seed", "Seeds the sampling.")] = 0,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Write descriptions of each class into a task spec that you can edit. Existing ones stay."""
    spec = read_spec(classes, None)
    check_writable(output)
    if output.suffix.lower() != ".json":
        raise InputError("--output is a task spec, so its name must end in .json.")
    if output.exists() and not overwrite:
        raise InputError(
            f"{output} exists, and may hold your edits. Add --overwrite to replace it."
        )

    from clipshift.adapters.describer import Describer

    describer = Describer(language_model, load_settings(device=device).device)
    with progress_bars() as bars:
        for entry in bars.track(spec.classes, description="Describing"):
            entry.descriptions = describer.complete(entry.name, entry.descriptions, count, seed)
            if (found := len(entry.descriptions)) < count:
                stderr.print(f"{entry.name}: only {found} of {count} sentences were usable.")
    with replacing(output) as draft:
        text = json.dumps(spec.model_dump(exclude_defaults=True), indent=2, ensure_ascii=False)
        draft.write_text(text + "\n", encoding="utf-8")
    stderr.print(f"Wrote {output}. The descriptions are model-written: read them before use.")
