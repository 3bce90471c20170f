"""Runs each method over one stream, learning as it goes or beforehand."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from rich.progress import Progress

from clipshift.adapters.core.features import Feature
from clipshift.adapters.core.retention import MAX_SIZE, default_size
from clipshift.adapters.methods import DEFAULT_METHOD
from clipshift.adapters.metrics import SeenUnseen, seen_unseen
from clipshift.adapters.teachers import TeacherOptions
from clipshift.service.cli.common import InputError, progress_bars, stderr
from clipshift.service.cli.evaluation.dataset import Sample
from clipshift.service.cli.evaluation.library import Library
from clipshift.service.cli.evaluation.trial import Trial
from clipshift.service.errors import ServiceError
from clipshift.service.results import Answer
from clipshift.service.settings import Settings
from clipshift.service.spec import TaskSpec, parse
from clipshift.service.worker.archive import open_archive
from clipshift.service.worker.models import load_models, method_named
from clipshift.service.worker.status import waits_for_examples

BASELINE = "zero_shot"


@dataclass(frozen=True)
class Run:
    answers: list[Answer]
    seconds: float  # answering and learning, without the encoding that all methods share
    seen_unseen: SeenUnseen | None = None


@dataclass(frozen=True)
class Comparison:
    model: str
    classes: int
    stream: list[Sample]
    skipped: int
    runs: dict[str, Run]  # by method, the baseline first
    offline: bool = False

    def hits(self, method: str) -> list[bool]:
        pairs = zip(self.runs[method].answers, self.stream, strict=True)
        return [answer["label"] == sample.label for answer, sample in pairs]


@dataclass(frozen=True)
class Encoded:
    samples: list[Sample]  # those that are readable images
    image_ids: list[str]


def compare(
    settings: Settings,
    spec: TaskSpec,
    methods: Sequence[str],
    stream: Sequence[Sample],
    examples: Sequence[Sample],
    batch_size: int,
    pool: Sequence[Sample] = (),
) -> Comparison:
    """With a `pool`, each method learns from all of that first, and not from the stream."""
    if len(pool) > MAX_SIZE:
        raise InputError(f"--adapt-on takes at most {MAX_SIZE:,} images, not {len(pool):,}.")
    room = max(len(pool), default_size(len(spec.classes)))
    defaults = {"recipe": "offline", "buffer_size": room} if pool else {}
    methods = [BASELINE, *(methods or [spec.method or DEFAULT_METHOD])]
    specs = _spec_per_method(spec, methods, defaults)
    settings = settings.model_copy(update={"model": _models_for(settings, spec)})
    models, runs = load_models(settings), {}
    backbone = models.backbones[0]
    built = {name: models.new_method(spec, backbone) for name, spec in specs.items()}
    wanted = list(dict.fromkeys(f for method in built.values() for f in method.features))
    with open_archive(settings) as archive, progress_bars() as bars:
        library = Library(backbone, archive)
        scored, taught, studied = (
            encode(library, wanted, samples, bars, title)
            for samples, title in ((stream, "Encoding"), (examples, "Examples"), (pool, "Pool"))
        )
        for name, method in built.items():
            advance = partial(bars.advance, bars.add_task(name, total=len(scored.image_ids)))
            started, trial = time.perf_counter(), Trial(method, library)
            trial.add_examples(taught.image_ids, [sample.label for sample in taught.samples])
            trial.study(studied.image_ids)
            answers = trial.replay(scored.image_ids, batch_size, advance, learn=not pool)
            seconds = time.perf_counter() - started
            runs[name] = Run(answers, seconds, score_pairs(trial, scored, taught))
            if trial.withheld:
                stderr.print(f"{name}: the last update was withheld. {trial.withheld.message}")
            if waits_for_examples(trial.version):
                stderr.print(f"{name} answered as zero-shot, since it needs --examples.")
    skipped = len(stream) - len(scored.samples)
    return Comparison(
        settings.model[0], len(spec.classes), scored.samples, skipped, runs, offline=bool(pool)
    )


def score_pairs(trial: Trial, scored: Encoded, examples: Encoded) -> SeenUnseen | None:
    """For a task of states and objects, if some scored classes had examples and others had none."""
    vocabulary, taught = trial.version.vocabulary, {s.label for s in examples.samples}
    if not vocabulary.pairs or len({sample.label in taught for sample in scored.samples}) < 2:
        return None
    index = {label: place for place, label in enumerate(vocabulary.ids)}
    labels = torch.tensor([index[sample.label] for sample in scored.samples])
    seen = torch.tensor([label in taught for label in vocabulary.ids])
    return seen_unseen(trial.logits(scored.image_ids), labels, seen)


def _models_for(settings: Settings, spec: TaskSpec) -> list[str]:
    """The one that answers, then any teachers."""
    from_spec = spec.model and "model" not in settings.model_fields_set
    teachers = parse(TeacherOptions, {"teachers": spec.options.get("teachers", [])}, "options")
    return [*([str(spec.model)] if from_spec else settings.model), *teachers.teachers]


def _spec_per_method(
    spec: TaskSpec, methods: Sequence[str], defaults: dict[str, Any]
) -> dict[str, TaskSpec]:
    """Each method gets those of the options that it has."""
    known = {method: method_named(method).Options.model_fields.keys() for method in methods}
    if unknown := spec.options.keys() - {name for names in known.values() for name in names}:
        raise InputError(f"None of the methods has the option {min(unknown)!r}.")
    options = defaults | spec.options
    return {
        method: spec.model_copy(
            update={
                "method": method,
                "model": None,
                "options": {name: value for name, value in options.items() if name in names},
            }
        )
        for method, names in known.items()
    }


def encode(
    library: Library,
    wanted: Sequence[Feature],
    samples: Sequence[Sample],
    bars: Progress,
    title: str,
) -> Encoded:
    if not samples:
        return Encoded([], [])
    advance = partial(bars.advance, bars.add_task(title, total=len(samples)))
    loaded = list(library.read([sample.path for sample in samples], wanted, advance))
    usable, images = [], []
    for sample, image in zip(samples, loaded, strict=True):
        if isinstance(image, ServiceError):
            stderr.print(f"Skipped {sample.name}: {image.message}", soft_wrap=True)
        else:
            usable.append(sample)
            images.append(image)
    if not usable:
        raise InputError("None of the files is a readable image.")
    return Encoded(usable, images)
