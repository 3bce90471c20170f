"""Runs each method over one stream."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rich.progress import Progress

from adapters.methods import DEFAULT_METHOD
from service import jobs
from service.cli.common import InputError, progress_bars, stderr
from service.cli.dataset import Sample
from service.cli.replay import Bench
from service.errors import ServiceError
from service.results import Answer
from service.settings import Settings
from service.spec import TaskSpec
from service.worker.engine import load_models
from service.worker.task import method_named

BASELINE = "zero_shot"


@dataclass(frozen=True)
class Run:
    answers: list[Answer]
    seconds: float  # answering and learning, without the encoding that all methods share


@dataclass(frozen=True)
class Comparison:
    model: str
    classes: int
    stream: list[Sample]
    skipped: int
    runs: dict[str, Run]  # by method, the baseline first

    def hits(self, method: str) -> list[bool]:
        pairs = zip(self.runs[method].answers, self.stream, strict=True)
        return [answer["label"] == sample.label for answer, sample in pairs]


def compare(
    settings: Settings,
    spec: TaskSpec,
    methods: Sequence[str],
    stream: Sequence[Sample],
    examples: Sequence[Sample],
    batch_size: int,
) -> Comparison:
    specs = _spec_per_method(spec, [BASELINE, *(methods or [spec.method or DEFAULT_METHOD])])
    if spec.model and "model" not in settings.model_fields_set:
        settings = settings.model_copy(update={"model": [spec.model]})
    bench = Bench(settings, load_models(settings))
    tasks = {method: bench.task(spec) for method, spec in specs.items()}
    runs = {}
    with progress_bars() as bars:
        usable, images = _encode(bench, stream, bars, "Encoding")
        taught, taught_images = _encode(bench, examples, bars, "Examples") if examples else ([], [])
        for method, task in tasks.items():
            advance = partial(bars.advance, bars.add_task(method, total=len(images)))
            started = time.perf_counter()
            if taught:
                task.add_examples(taught_images, [jobs.Label(sample.label) for sample in taught])
                task.adapt()
            runs[method] = Run(
                task.stream(images, batch_size, advance), time.perf_counter() - started
            )
            if withheld := task.status["withheld"]:
                stderr.print(f"{method}: the last update was withheld. {withheld['message']}")
            if needed := task.status["waiting_for"]:
                stderr.print(f"{method} answered as zero-shot, since it needs --{needed}.")
    return Comparison(settings.model[0], len(spec.classes), usable, len(stream) - len(usable), runs)


def _spec_per_method(spec: TaskSpec, methods: Sequence[str]) -> dict[str, TaskSpec]:
    """Each method gets those of the options that it has."""
    known = {method: method_named(method).Options.model_fields.keys() for method in methods}
    if unknown := spec.options.keys() - {name for names in known.values() for name in names}:
        raise InputError(f"None of the methods has the option {min(unknown)!r}.")
    return {
        method: spec.model_copy(
            update={
                "method": method,
                "model": None,
                "options": {name: value for name, value in spec.options.items() if name in names},
            }
        )
        for method, names in known.items()
    }


def _encode(
    bench: Bench, samples: Sequence[Sample], bars: Progress, title: str
) -> tuple[list[Sample], list[jobs.Image]]:
    advance = partial(bars.advance, bars.add_task(title, total=len(samples)))
    loaded = list(bench.library.load([sample.path for sample in samples], advance))
    usable, images = [], []
    for sample, image in zip(samples, loaded, strict=True):
        if isinstance(image, ServiceError):
            stderr.print(f"Skipped {sample.name}: {image.message}", soft_wrap=True)
        else:
            usable.append(sample)
            images.append(image)
    if not usable:
        raise InputError("None of the files is a readable image.")
    return usable, images
