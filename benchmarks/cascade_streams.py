"""A cascade beside the full `auto`, through the core, on cached embeddings.

No scored image is learned from.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from clipshift.adapters.core.cascade import lead
from clipshift.adapters.core.distil import distil
from clipshift.adapters.core.features import COMPANION, MODEL, Images
from clipshift.adapters.core.stream import Stream
from clipshift.adapters.core.version import Version
from clipshift.adapters.methods.auto.method import Auto
from clipshift.adapters.methods.auto.network import load_refiner
from clipshift.service.spec import TaskSpec
from clipshift.service.worker.models import Models
from training.data import Library, Pool

LEARNED = 1000  # images, or four fifths of a smaller set
FOLDS = 5
FEW_CLASSES = 10
BEFORE, AFTER = 700, 200  # images on either side of a change
BATCH = 32
DOUBTFUL = 0.15  # of a stream
SHARES = (DOUBTFUL, 0.4, 0.85)  # of a buffer: a fair one, a cascade's, and one left unthinned

Row = list[object]


@dataclass(frozen=True)
class Bench:
    library: Library
    models: Models
    pool: Pool
    weights: Path  # the refiner's

    def spec(self, *, cascade: bool) -> TaskSpec:
        task = self.library.task(self.pool.name) | {"classes": self.pool.names}
        return TaskSpec.model_validate(task | {"options": {"cascade": cascade}})

    def images(self, rows: Tensor) -> Images:
        features = {MODEL: self.pool.images[rows], COMPANION: self.pool.companion[rows]}
        return Images.of([f"{row:032x}" for row in rows.tolist()], features)

    def taught(self, rows: Tensor, *, cascade: bool) -> Stream:
        (backbone,) = self.models.backbones
        texts = self.pool.wordings[0] / backbone.logit_scale
        method = self.models.method(self.spec(cascade=cascade), backbone, texts)
        assert isinstance(method, Auto)
        method.refiner = load_refiner(self.weights)
        stream = Stream(method)
        # The full `auto` starts afresh at each update, so only its last one counts.
        for batch in rows.split(BATCH if cascade else len(rows)):
            stream.learn(self.images(batch))
        return stream

    def split(self, fold: int) -> tuple[Tensor, Tensor]:
        """The rows to learn from, and those to score: all the others."""
        rows = _shuffled(len(self.pool.truth)).roll(fold * len(self.pool.truth) // FOLDS)
        learned = min(LEARNED, len(rows) - len(rows) // FOLDS)
        return rows[:learned], rows[learned:]

    def accuracy(self, logits: Tensor, rows: Tensor) -> float:
        return _percent(logits.argmax(1) == self.pool.truth[rows])

    def compare(self, learned: Tensor, scored: Tensor) -> dict[str, float]:
        images, plain = self.images(scored), self.pool.images[scored] @ self.pool.wordings[0].T
        full, small = (self.taught(learned, cascade=on).version for on in (False, True))
        logits = {
            "Zero-shot": plain,
            "Full auto": full.score_held(images).logits,
            "Cascade": small.score_held(images, as_answered=True).logits,
            "Its full model": small.score_held(images).logits,
        }
        figures = {name: self.accuracy(values, scored) for name, values in logits.items()}
        return figures | _routed(small, images)


def _routed(version: Version, images: Images) -> dict[str, float]:
    routing = version.route(images.ids, images.inputs(version.method.features))
    if not (routing and version.cascade and routing.alone.any()):
        return {"Deferred": 100.0}
    agrees = routing.scores.verdicts == version.score_held(images).verdicts
    return {
        "Deferred": _percent(routing.deferred),
        "Agreement": _percent(agrees[routing.alone]),
        "As reported": 100 * version.cascade.agreement,
    }


COLUMNS = (
    "Zero-shot",
    "Full auto",
    "Cascade",
    "Its full model",
    "Deferred",
    "Agreement",
    "As reported",
)


def _means(runs: Sequence[dict[str, float]]) -> dict[str, float]:
    found = {name: [run[name] for run in runs if name in run] for name in COLUMNS}
    return {name: fmean(values) for name, values in found.items() if values}


def _table(cases: Iterator[tuple[str, list[dict[str, float]]]]) -> Iterator[Row]:
    def row(title: str, figures: dict[str, float]) -> Row:
        return [title, *(f"{figures[name]:.1f}" if name in figures else "" for name in COLUMNS)]

    every = []
    for title, runs in cases:
        every.append(_means(runs))
        yield row(title, every[-1])
    yield row("Mean", _means(every))


def steady(benches: Sequence[Bench], folds: int) -> Iterator[Row]:
    return _table(
        (
            f"{bench.pool.name}: {len(bench.pool.names)}, {len(bench.split(0)[0]):,}",
            [bench.compare(*bench.split(fold)) for fold in range(folds)],
        )
        for bench in benches
    )


def switches(benches: Sequence[Bench]) -> Iterator[Row]:
    """One task has the classes of two sets. Its stream turns from the first to the second."""

    def switch(old: Bench, new: Bench) -> dict[str, float]:
        first, second = old.pool, new.pool
        both = replace(
            second,
            names=[f"{pool.name} {name}" for pool in (first, second) for name in pool.names],
            images=torch.cat([first.images, second.images]),
            companion=torch.cat([first.companion, second.companion]),
            truth=torch.cat([first.truth, len(first.names) + second.truth]),
            wordings=torch.cat([first.wordings[:1], second.wordings[:1]], 1),
        )
        before, after = _shuffled(len(first.truth)), len(first.truth) + _shuffled(len(second.truth))
        learned = torch.cat([before[:BEFORE], after[:AFTER]])
        return replace(new, pool=both).compare(learned, after[AFTER:])

    pairs = zip(benches, [*benches[1:], benches[0]], strict=True)
    return _table((f"{old.pool.name} to {new.pool.name}", [switch(old, new)]) for old, new in pairs)


def newcomers(benches: Sequence[Bench]) -> Iterator[Row]:
    """Each class in turn is absent at first, and then comes as often as it does in its set."""

    def appear(bench: Bench, newcomer: int) -> dict[str, float]:
        rows = _shuffled(len(bench.pool.truth), seed=newcomer)
        before, after = rows[:BEFORE], rows[BEFORE:]
        learned = torch.cat([before[bench.pool.truth[before] != newcomer], after[:AFTER]])
        return bench.compare(learned, after[AFTER:])

    return _table(
        (bench.pool.name, [appear(bench, c) for c in range(len(bench.pool.names))])
        for bench in benches
        if len(bench.pool.truth) > LEARNED
    )


def crowding(benches: Sequence[Bench], folds: int) -> Iterator[Row]:
    """The full `auto` after small buffers of one size, in which doubtful images have each share."""

    def accuracies(bench: Bench, fold: int) -> list[float]:
        learned, scored = bench.split(fold)
        stream = bench.taught(learned, cascade=False)
        fit, images, _ = distil(stream.version, stream.buffer)
        rows, (_, margins) = torch.tensor([int(i, 16) for i in images.ids]), lead(fit.logits)
        doubtful = margins < margins.quantile(DOUBTFUL)
        size, found = int(doubtful.sum() / max(SHARES)), []
        for share in SHARES:
            own = round(share * size)
            kept = doubtful.cumsum(0).le(own).where(doubtful, (~doubtful).cumsum(0) <= size - own)
            mixed = rows[kept][_shuffled(int(kept.sum()))]
            version = bench.taught(mixed, cascade=False).version
            found.append(bench.accuracy(version.score_held(bench.images(scored)).logits, scored))
        return found

    runs = [accuracies(bench, fold) for bench in benches for fold in range(folds)]
    yield ["Mean of all sets", *map(fmean, zip(*runs, strict=True))]


def _shuffled(count: int, seed: int = 0) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))


def _percent(hits: Tensor) -> float:
    return 100 * float(hits.float().mean())
