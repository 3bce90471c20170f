"""Checks of the shipped weights through the core, as a served task uses them."""

import resource
import time
from collections.abc import Sequence

import torch
import torch.nn.functional as F

from clipshift.adapters.core.features import Images
from clipshift.adapters.core.labels import UNLABELLED
from clipshift.adapters.core.stream import Stream
from clipshift.adapters.methods.auto.refinement import refine
from clipshift.service.spec import TaskSpec
from clipshift.service.worker.models import Models
from training.data import Library
from training.figures import report
from training.replay import BATCH, Run, Subject


def engine(subjects: Sequence[Subject], _: int, library: Library) -> None:
    """Shuffled streams with an update after every batch. The weights have seen these sets."""
    runs = []
    for subject in subjects:
        pool, rows = subject.pool, subject.arranged("shuffled", 0)
        backbone = library.backbone(pool.model)
        # The prompt's steps take most of the time, and have no part in the answers.
        options = {"companion": subject.companion, "pace": 1e-9}
        spec = TaskSpec.model_validate(library.task(pool.name) | {"options": options})
        stream, answers = Stream(Models([backbone], library.cache).method(spec, backbone)), []
        for batch in rows.split(BATCH):
            answers.append(stream.version.score(subject.features(batch))[:2])
            stream.learn(Images.of(list(map(str, batch.tolist())), subject.features(batch)))
        logits, fit = map(torch.cat, zip(*answers, strict=True))
        runs.append(Run(pool.truth[rows], pool.images[rows] @ pool.wordings[0].T, logits, fit))
    report("gain", [run.gain() for run in runs])


def cost(subjects: Sequence[Subject], _: int, __: Library) -> None:
    """A new head's CPU time on one thread, on the sets' images with a little noise."""
    every = [subject.features(torch.arange(len(subject.pool.truth))) for subject in subjects]
    images = [torch.cat([features[name] for features in every]) for name in every[0]]
    names = torch.cat([subject.pool.wordings[0] for subject in subjects])
    refiner, generic = subjects[0].refiner, subjects[0].pool.anything
    idle = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for classes, size, repeats in ((100, 4096, 5), (100, 40_960, 2), (10_000, 65_536, 1)):
        rows = torch.randint(len(images[0]), (size,))
        views = [F.normalize(v[rows] + 0.01 * torch.randn(size, v.shape[1])) for v in images]
        text = names[torch.arange(classes) % len(names)] + torch.randn(classes, names.shape[1])
        seconds = []
        for _ in range(repeats):
            started = time.process_time()
            refine(refiner, views, torch.full((size,), UNLABELLED), text, generic)
            seconds.append(time.process_time() - started)
        peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle) / 2**20
        print(f"{classes:,} classes, {size:,} images: {min(seconds):.2f} s, {peak:.1f} GB at most")


SECTIONS = [cost, engine]
