"""The figures in docs/papers.md: `make papers`, or some of them: `make papers ARGS="upl coop"`.

CLIPSHIFT_TEST_DATA is the folder of data sets. Times are CPU seconds on one thread.
"""

import math
import random
import sys
import tempfile
import uuid
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from unittest import mock

import torch
from PIL import Image

from benchmarks.papers_lab import Lab, accuracy, backbone, cpu_seconds, relabel, report, teach
from clipshift.adapters.methods.cocoop import conditioned
from clipshift.adapters.metrics import harmonic_mean
from clipshift.service.cli.evaluation.comparison import Encoded, score_pairs
from clipshift.service.cli.evaluation.dataset import Sample

TEACHER_SUBSET = 1000  # test images per set; the teacher is slow on a CPU
COCOOP_SUBSET = 800


def upl() -> None:
    """Adapt on all of eurosat's test images, and score them."""
    lab = Lab.of("eurosat", "RN50")
    test = lab.encode(lab.samples("test"))
    report("zero_shot", accuracy=accuracy(lab.task("zero_shot"), test))
    for recipe, prompts in (("online", 1), ("offline", 1), ("offline", 16)):
        task = lab.task("upl", recipe=recipe, prompts=prompts)
        seconds = cpu_seconds(task.study, test.image_ids)
        report(f"upl, {recipe}, {prompts} prompts", accuracy=accuracy(task, test), seconds=seconds)


def upl_few() -> None:
    """The offline recipe on three draws of ten images per class, scored on the whole set."""
    for data_set in ("eurosat", "trash", "scenes", "apparel", "grocery", "flowers"):
        lab = Lab.of(data_set, "ViT-B-32")
        test, gains = lab.encode(lab.samples("test")), []
        before = accuracy(lab.task("zero_shot"), test)
        for seed in range(3):
            task = lab.task("upl", recipe="offline")
            task.study(random.Random(seed).sample(test.image_ids, 10 * len(lab.spec().labels)))
            gains.append(accuracy(task, test) - before)
        report(data_set, zero_shot=before, gain=fmean(gains), lowest=min(gains))


def upl_as_published() -> None:
    """The same with one prompt, a padded text pass and 32 fresh views encoded at every step."""
    lab, text = Lab.of("eurosat", "RN50"), backbone("RN50").text
    test = lab.encode(lab.samples("test"))
    with mock.patch.object(text, "prompts", partial(text.prompts, pack=False)):
        task = lab.task("upl", recipe="paper")
        seconds = cpu_seconds(task.study, test.image_ids)
    report("upl, paper recipe", accuracy=accuracy(task, test), seconds=seconds)


def upl_seeds() -> None:
    """How much of the paper recipe's figure is its random start: eight starts."""
    lab = Lab.of("eurosat", "RN50")
    test = lab.encode(lab.samples("test"))
    task = lab.task("upl", recipe="paper", prompts=8)
    task.study(test.image_ids)
    method, state = task.version.method, task.version.state
    images = lab.library.encode(method.features[0], test.image_ids)
    guesses = (images @ method.context.embed(state.tensors["context"]).mT).argmax(-1)
    labels = guesses.new_tensor([method.vocabulary.ids.index(s.label) for s in test.samples])
    each = 100 * (guesses == labels).float().mean(1)
    report("upl, paper, 8 starts", mean=each.mean(), lowest=each.min(), highest=each.max())


def teachers() -> None:
    for data_set in ("eurosat", "flowers"):
        large, small = Lab.of(data_set, "ViT-B-16"), Lab.of(data_set, "ViT-B-32", "ViT-B-16")
        samples = small.samples("test")[:TEACHER_SUBSET]
        test = small.encode(samples)
        report(f"{data_set}, ViT-B-32", accuracy=accuracy(small.task("zero_shot"), test))
        taught = large.encode(samples)
        report(f"{data_set}, ViT-B-16", accuracy=accuracy(large.task("zero_shot"), taught))
        for method in ("auto", "upl"):
            for names in ([], ["ViT-B-16"]):
                task = small.task(method, teachers=names)
                task.study(test.image_ids)
                report(f"{data_set}, {method}, by {names}", accuracy=accuracy(task, test))


def coop() -> None:
    lab = Lab.of("eurosat", "RN50")
    train, test = (lab.encode(lab.samples(split)) for split in ("train", "test"))
    task = lab.task("coop")
    seconds = cpu_seconds(teach, task, train)
    report("coop, 16 shots", accuracy=accuracy(task, test), seconds=seconds)


def cocoop() -> None:
    """Train on the first half of the classes, then swap in the second."""
    methods = {"zero_shot": {}, "coop": {"context_length": None}, "cocoop": {}}
    results: dict[str, list[tuple[float, float]]] = {method: [] for method in methods}
    for data_set in ("eurosat", "textures"):
        lab = Lab.of(data_set, "ViT-B-32")
        labels, scored = lab.spec().labels, lab.samples("test")[:COCOOP_SUBSET]
        half = math.ceil(len(labels) / 2)
        base, new = labels[:half], labels[half:]
        train = lab.encode([sample for sample in lab.samples("train") if sample.label in base])
        for method, options in methods.items():
            task, found = lab.task(method, base, **options), []
            seconds = cpu_seconds(teach, task, train)
            for classes in (base, new):
                relabel(task, lab.method(method, classes, **options))
                found.append(accuracy(task, lab.encode([s for s in scored if s.label in classes])))
            results[method].append((found[0], found[1]))
            report(f"{data_set}, {method}", base=found[0], new=found[1], seconds=seconds)
    for method, rows in results.items():
        on_base, on_new = map(fmean, zip(*rows, strict=True))
        report(f"mean, {method}", base=on_base, new=on_new, h=harmonic_mean(on_base, on_new))


def cocoop_speed() -> None:
    """Scoring 32 encoded images among 47 classes, in fp32 both ways."""
    lab = Lab.of("textures", "ViT-B-32")
    task = lab.task("cocoop", steps=1)
    teach(task, lab.encode(lab.samples("train")[:32]))
    version, images = task.version, task.version.vocabulary.zero_shot[:32]
    padded = backbone("ViT-B-32").text.prompts(version.method.context.rows, pack=False)
    contexts = conditioned(version.state.tensors, images[:4])
    ours = cpu_seconds(version.score, {"model": images}) / len(images)
    theirs = fmean(cpu_seconds(partial(padded, exact=True), context) for context in contexts)
    report("cocoop, per image", ms=1000 * ours, padded_ms=1000 * theirs, ratio=theirs / ours)


def plid() -> None:
    """One pair of each colour has no examples."""
    lab, chance = Lab.of("apparel", "ViT-B-32"), random.Random(0)
    labels = lab.spec().labels
    states, objects = (sorted(set(part)) for part in zip(*map(str.split, labels), strict=True))
    unseen = [chance.choice([c for c in labels if c.startswith(state)]) for state in states]
    print("unseen:", *unseen, sep="  ")
    closed = [dict(zip(("state", "object"), label.split(), strict=True)) for label in labels]
    every_pair = [{"state": state, "object": thing} for state in states for thing in objects]

    def measure(name: str, method: str, train: Encoded, test: Encoded, **options: object) -> None:
        task = lab.task(method, closed, **options)
        seconds = cpu_seconds(teach, task, train)
        for world, classes in (("closed", closed), ("open", every_pair)):
            relabel(task, lab.method(method, classes, **options))
            figures = {k: 100 * v for k, v in asdict(score_pairs(task, test, train)).items()}
            report(f"{name}, {world}", **figures, served=accuracy(task, test), seconds=seconds)

    train = [sample for sample in lab.samples("train") if sample.label not in unseen]
    with tempfile.TemporaryDirectory() as folder:
        for size, copy in (("224 px", replace), ("32 px", partial(shrunk, Path(folder)))):
            sets = [lab.encode([*map(copy, split)]) for split in (train, lab.samples("test"))]
            for method in ("zero_shot", "coop", "plid"):
                measure(f"{size}, {method}", method, *sets)
            measure(f"{size}, plid, own bias", "plid", *sets, unseen_bias=None)
            measure(f"{size}, plid, enhancement", "plid", *sets, without=[])
        for part in ("margin", "decomposition", "mixup"):
            measure(f"32 px, plid without {part}", "plid", *sets, without=["enhancement", part])


def shrunk(folder: Path, sample: Sample) -> Sample:
    """A copy that is 32 px on its short side."""
    image, path = Image.open(sample.path), folder / f"{uuid.uuid4().hex}.png"
    size = [round(32 * side / min(image.size)) for side in image.size]
    image.resize(size, Image.Resampling.BICUBIC).save(path)
    return replace(sample, path=path)


EXPERIMENTS = {
    experiment.__name__: experiment
    for experiment in (
        upl,
        upl_few,
        upl_as_published,
        upl_seeds,
        teachers,
        coop,
        cocoop,
        cocoop_speed,
        plid,
    )
}

if __name__ == "__main__":
    chosen = sys.argv[1:] or list(EXPERIMENTS)
    if not set(chosen) <= EXPERIMENTS.keys():
        sys.exit(f"Choose among: {', '.join(EXPERIMENTS)}.")
    torch.set_num_threads(1)
    for name in chosen:
        EXPERIMENTS[name]()
