"""The cross-validated figures of docs/accuracy.md. Each function prints one section."""

import random
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.core.labels import UNLABELLED
from clipshift.adapters.selection import rank_within_class
from training.data import Library, Pool
from training.oga import oga
from training.replay import BATCH, GROWTH, Run, Subject
from training.simulator import FOREIGN, shuffled

ORDERS = ("shuffled", "tail", "absent", "sorted")
SHORT = 600  # images of a set in the streams that are padded with others


def report(title: str, values: Sequence[float], form: str = "+6.1f") -> None:
    """A column for each set, then their mean."""
    print(f"{title:34}", *(f"{v:{form}}" for v in values), f"| {fmean(values):{form}}", flush=True)


def report_harm(title: str, runs: Sequence[Run]) -> None:
    gains = [run.gain() for run in runs]
    allowed = [-3 if len(run.truth) < 300 else -2 for run in runs]
    harmed = sorted(round(g, 1) for g, least in zip(gains, allowed, strict=True) if g < least)
    print(
        f"{title}: {len(runs)} streams, mean {fmean(gains):+.1f}, lowest {min(gains):+.1f}", end=""
    )
    print(f", harmed {harmed}", flush=True)


def _streams(subject: Subject, order: str, seeds: int) -> list[Tensor]:
    """A sorted stream can skip no update, so it gets fewer seeds."""
    count = -(-seeds // 4) if order == "sorted" else seeds
    return [subject.arranged(order, seed) for seed in range(count)]


def orders(subjects: Sequence[Subject], seeds: int, _: Library) -> None:
    """Gains on whole sets."""
    for order in ORDERS:
        growth = 0 if order == "sorted" else GROWTH
        runs = [[s.run(rows, growth) for rows in _streams(s, order, seeds)] for s in subjects]
        figures = {
            "zero-shot": (lambda run: run.accuracy(run.plain), "6.1f"),
            "gain": (Run.gain, "+6.1f"),
            "calibration error": (lambda run: run.calibration_error(run.logits), "6.1f"),
            "that of zero-shot": (lambda run: run.calibration_error(run.plain), "6.1f"),
        }
        for name, (figure, form) in figures.items():
            report(f"{order}: {name}", [fmean(map(figure, own)) for own in runs], form)
        report(f"{order}: lowest gain", [min(map(Run.gain, own)) for own in runs])
        report_harm(order, [run for own in runs for run in own])


def comparator(subjects: Sequence[Subject], seeds: int, _: Library) -> None:
    """OGA's gains on the streams of `orders`."""

    def run(pool: Pool, rows: Tensor) -> Run:
        images, text = pool.images[rows], pool.wordings[0]
        return Run(pool.truth[rows], images @ text.T, oga(images, text), torch.empty(0))

    for order in ORDERS:
        runs = [[run(s.pool, rows) for rows in _streams(s, order, seeds)] for s in subjects]
        report(f"{order}: gain", [fmean(map(Run.gain, own)) for own in runs])
        report_harm(order, [run for own in runs for run in own])


def _some_classes(subject: Subject, count: int) -> list[int]:
    """Drawn from those with more than a batch of images, if there are any."""
    sizes = subject.pool.truth.bincount()
    large = (sizes > min(BATCH, sizes.max() - 1)).nonzero()[:, 0]
    return shuffled(large.repeat(-(-count // len(large))))[:count].tolist()


def one_class(subjects: Sequence[Subject], seeds: int, _: Library) -> None:
    """Streams in which a single class occurs."""
    runs = [[s.run(s.pool.rows_of(c)) for c in _some_classes(s, 2 * seeds)] for s in subjects]
    report("one class: gain", [fmean(map(Run.gain, own)) for own in runs])
    report("one class: lowest gain", [min(map(Run.gain, own)) for own in runs])
    report_harm("one class", [run for own in runs for run in own])


def two_classes(subjects: Sequence[Subject], seeds: int, _: Library) -> None:
    """Tasks of two of a set's classes, with 100 images or more and zero-shot at 60 to 90%."""
    runs = []
    for subject in subjects:
        pool, sizes, own = subject.pool, subject.pool.truth.bincount().tolist(), []
        pairs = [p for p in combinations(range(len(sizes)), 2) if sizes[p[0]] + sizes[p[1]] >= 100]
        for pair in random.sample(pairs, len(pairs)):
            rows, text = pool.rows_of(*pair), pool.wordings[0, list(pair)]
            truth = (pool.truth[rows] == pair[1]).long()
            accuracy = ((pool.images[rows] @ text.T).argmax(1) == truth).float().mean()
            if 0.6 <= accuracy <= 0.9 and len(own) < 2 * seeds:
                own.append(subject.replay(subject.features(rows), truth, text))
        if own:
            report_harm(f"two classes of {pool.name}", own)
        runs += own
    report_harm("two classes", runs)


def rare_classes(subjects: Sequence[Subject], seeds: int, _: Library) -> None:
    """The change in a class's recall when it has a 5% share, or starts after 1,000 images."""
    changes: dict[str, list[float]] = {"5% share": [], "late": []}
    for subject in subjects:
        truth = subject.pool.truth
        for chosen in _some_classes(subject, seeds):
            own, others = subject.pool.rows_of(chosen), shuffled((truth != chosen).nonzero()[:, 0])
            count = min(len(own), len(others) // 19, 40)
            rows = shuffled(torch.cat([own[:count], others[: 19 * count]]))
            changes["5% share"].append(subject.run(rows).gain(truth[rows] == chosen))
            if len(others) >= 1000:
                after = shuffled(torch.cat([own[:40], others[1000:1200]]))
                rows = torch.cat([others[:1000], after])
                changes["late"].append(subject.run(rows, start=1000).gain(truth[rows] == chosen))
    for name, values in changes.items():
        lost = sorted(round(value) for value in values if value < -10)
        print(f"{name}: {len(values)} streams, mean {fmean(values):+.1f}, over 10 lost {lost}")


def _baselines(known: Tensor, labels: Tensor, asked: Tensor, classes: int) -> Iterator[Tensor]:
    """The logits of nearest-centroid, then of logistic regression, on features [n, d]."""
    centre, members = known.mean(0), F.one_hot(labels, classes).float()
    yield asked @ F.normalize(members.T @ known).T
    weights = torch.zeros(known.shape[1] + 1, classes, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=60, line_search_fn="strong_wolfe")

    @torch.enable_grad()
    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = (known - centre) @ weights[1:] + weights[0]
        # As scikit-learn's with C = 100. Its default of 1 is far too strict for unit vectors.
        total = F.cross_entropy(logits, labels, reduction="sum") + weights[1:].square().sum() / 200
        total.backward()
        return total

    optimiser.step(loss)
    yield (asked - centre) @ weights[1:] + weights[0]


def _taught(subject: Subject, shots: int, wrong: float) -> dict[str, float]:
    """60% of the set is the stream, from which the labels are drawn. The rest is scored."""
    pool, classes = subject.pool, len(subject.pool.names)
    held, asked = torch.randperm(len(pool.truth)).tensor_split([len(pool.truth) * 3 // 5])
    truth = pool.truth[held]
    known = rank_within_class(truth, torch.rand(len(held))) < shots
    mistaken = (truth + torch.randint(1, classes, truth.shape)) % classes
    labels = truth.where(torch.rand(len(held)) >= wrong, mistaken).where(known, UNLABELLED)

    logits = {}
    for names, text in {"names": pool.wordings[0], "codes": pool.codes[:classes]}.items():
        for stream, rows in {"": slice(None), ", no stream": known}.items():
            scorer = subject.learn(subject.features(held[rows]), text, labels[rows])
            logits[names + stream] = scorer(subject.features(asked)).logits
    inputs = [torch.cat([*subject.features(rows).values()], 1) for rows in (held[known], asked)]
    baselines = _baselines(inputs[0], labels[known], inputs[1], classes)
    logits |= dict(zip(("nearest centroid", "logistic regression"), baselines, strict=True))
    hits = {name: each.argmax(1) == pool.truth[asked] for name, each in logits.items()}
    return {name: 100 * float(hit.float().mean()) for name, hit in hits.items()}


def labels(subjects: Sequence[Subject], seeds: int, _: Library) -> None:
    """Accuracy with a few labels per class, beside two baselines on the same features."""
    for shots, wrong in ((1, 0), (2, 0), (4, 0), (16, 0), (4, 0.1), (16, 0.1)):
        results = [[_taught(s, shots, wrong) for _ in range(seeds)] for s in subjects]
        for name in results[0][0]:
            means = [fmean(result[name] for result in own) for own in results]
            report(f"{shots}, {wrong:.0%} wrong: {name}", means, "6.1f")


def weak_names(subjects: Sequence[Subject], seeds: int, _: Library) -> None:
    """After 300 images, under the sets' own names and under meaningless codes."""
    for names in ("own names", "codes"):
        results = []
        for subject in subjects:
            pool, own = subject.pool, []
            for seed in range(seeds):
                rows, codes = subject.arranged("shuffled", seed), shuffled(pool.codes)
                text = codes[: len(pool.names)] if names == "codes" else pool.wordings[0]
                scorer = subject.learn(subject.features(rows[:300]), text)
                scores, answers = scorer(subject.features(rows[300:700])).logits.softmax(1).max(1)
                hits, weak = answers == pool.truth[rows[300:700]], scorer.head.verdict.weakness > 0
                own.append([100 * float(x.float().mean()) for x in (weak, hits, scores)])
            results.append(torch.tensor(own).mean(0))
        columns = torch.stack(results).T.tolist()
        for title, values in zip(("% called weak", "accuracy", "mean score"), columns, strict=True):
            report(f"{names}: {title}", values, "6.1f")


def _padded(subject: Subject, rows: Tensor, padding: dict[str, Tensor]) -> Run:
    own, pool = subject.features(rows), subject.pool
    truth = torch.cat([pool.truth[rows], torch.full((len(padding["model"]),), FOREIGN)])
    order = torch.randperm(len(truth))
    stream = {name: torch.cat([own[name], padding[name]])[order] for name in own}
    return subject.replay(stream, truth[order], pool.wordings[0])


def outsiders(subjects: Sequence[Subject], _: int, library: Library) -> None:
    """30% foreign images from the other sets, or 70% frames of one still scene."""
    own = [s.arranged("shuffled", 0)[:SHORT] for s in subjects]
    report("alone", [s.run(rows).gain() for s, rows in zip(subjects, own, strict=True)])
    frames = library.still_scene(subjects[-1].pool.name, subjects[-1].pool.model)
    drawn = torch.randint(len(frames["model"]), (SHORT * 7 // 3,))
    foreign, still = [], []
    for subject, rows in zip(subjects, own, strict=True):
        others = [s.features(r) for s, r in zip(subjects, own, strict=True) if s is not subject]
        some = torch.randperm(SHORT * len(others))[: SHORT * 3 // 7]
        strangers = {name: torch.cat([other[name] for other in others])[some] for name in others[0]}
        foreign.append(_padded(subject, rows, strangers))
        still.append(_padded(subject, rows, {name: f[drawn] for name, f in frames.items()}))
    report("with foreign images", [run.gain() for run in foreign])
    report("with a still scene", [run.gain() for run in still])

    fits = [
        (r.fit[BATCH:][r.truth[BATCH:] >= 0], r.fit[BATCH:][r.truth[BATCH:] < 0]) for r in foreign
    ]
    report("AUROC of fit", [100 * float((a[:, None] > b).float().mean()) for a, b in fits], "6.1f")
    for side, name in enumerate(("own", "foreign")):
        shares = [100 * float((fit[side] < 0.5).float().mean()) for fit in fits]
        report(f"% of {name} images with fit < 0.5", shares, "6.1f")


SECTIONS = [orders, comparator, one_class, two_classes, rare_classes, labels, weak_names, outsiders]
