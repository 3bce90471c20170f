"""The figures in docs/accuracy.md: `make accuracy`, or some: `make accuracy ARGS="listed labels"`.

CLIPSHIFT_TEST_DATA is the folder of data sets. `--head-only` skips the prompt's steps.
Rows have one column for each of SETS, unless they name their set. Gains are over zero-shot.
"""

import argparse
import random
import tempfile
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path
from statistics import fmean, median
from unittest import mock

import torch
import torch.nn.functional as F
from PIL import ImageFilter, ImageOps

from benchmarks.accuracy_lab import (
    DataSet,
    bench_for,
    edited,
    head_only,
    mixed,
    report,
    still_camera,
)
from clipshift.adapters.core.method import UNLABELLED
from clipshift.adapters.methods.auto import fitting, trust
from clipshift.adapters.methods.auto.text import Text
from clipshift.adapters.pausing import never_pause
from clipshift.service.cli.evaluation import dataset
from tests.support.servers import serving

SETS = [DataSet(n) for n in ("eurosat", "flowers", "caltech", "trash", "textures", "apparel")]
EUROSAT, FLOWERS, CALTECH, TRASH, TEXTURES, APPAREL = SETS
SHORT = 600  # images of a set in the streams that are padded with others

# Each part, and the values under adapters.memory that switch it off.
PARTS = {
    "nothing": {},
    "prototype angles": {"refine.PROTOTYPE_WEIGHT": 0.0},
    "regression": {"refine.REGRESSION_WEIGHT": 0.0},
    "neighbours": {"refine.NEIGHBOUR_WEIGHT": 0.0},
    "text corrections": {f"refine.{name}": 0.0 for name in ("DEBIAS", "NAMELESS", "TEXT_DAMPING")},
    "rounds after the first": {"refine.ROUNDS": 1},
    "trust": {"trust.trust": lambda *_: trust.MOST},
}


def listed() -> None:
    """Each set's four listed streams."""
    for order in dataset.ORDERS:
        runs = [s.replay(s.encode(s.listed(order))) for s in SETS]
        report(f"{order}: zero-shot", [run.zero_shot for run in runs], "6.1f")
        report(f"{order}: gain", [run.gain for run in runs])
        report(f"{order}: prompt alone", [run.prompt_gain for run in runs])
        report(f"{order}: calibration error", [run.calibration_error() for run in runs], "6.1f")
        errors = [run.calibration_error(zero_shot=True) for run in runs]
        report(f"{order}: that of zero-shot", errors, "6.1f")


def fresh() -> None:
    """Orders drawn anew. The short ones vary most, so they get more seeds."""
    for order, seeds in {"absent": 3, "tail": 3, "sorted": 1, "shuffled": 1}.items():
        for seed in range(101, 101 + seeds):
            runs = [s.replay(s.encode(dataset.arrange(s.samples(), order, seed))) for s in SETS]
            report(f"{order}, seed {seed}", [run.gain for run in runs])


def few_classes() -> None:
    """Where harm is likeliest: uneven streams of the sets with few classes. A column per seed."""
    for s in (EUROSAT, TRASH):
        for order in ("absent", "tail"):
            streams = [dataset.arrange(s.samples(), order, seed) for seed in range(104, 116)]
            report(f"{s.name}, {order}", [s.replay(s.encode(stream)).gain for stream in streams])
            report("its images", [len(stream) for stream in streams], "6.0f")


def _all_orders(model: str, *names: str) -> None:
    for s in (DataSet(name, model) for name in names):
        runs = [s.replay(s.encode(s.listed(order))) for order in dataset.ORDERS]
        report(f"{model}, {s.name}, by order: zero-shot", [run.zero_shot for run in runs], "6.1f")
        report(f"{model}, {s.name}, by order: gain", [run.gain for run in runs])


def vit_b_16() -> None:
    _all_orders("ViT-B-16", "eurosat", "trash")


def rn50() -> None:
    for s in (DataSet("eurosat", "RN50"), DataSet("flowers", "RN50")):
        run = s.replay(s.encode(s.listed()))
        report(f"RN50, {s.name}: from {run.zero_shot:.1f}", [run.gain])


def narrow() -> None:
    """One class, or two at 95:5; a column for each of a set's largest classes."""
    for s in SETS:
        chance = random.Random(0)
        groups = sorted(dataset.by_class(s.samples(), chance), key=len, reverse=True)
        groups = groups if len(groups) <= 10 else groups[:3]
        report(f"{s.name}: one class", [s.replay(s.encode(group)).gain for group in groups])
        pairs = [
            a + b[: len(a) // 19] for a, b in zip(groups, [*groups[1:], groups[0]], strict=True)
        ]
        shuffled = [chance.sample(pair, len(pair)) for pair in pairs]
        report(f"{s.name}: 95:5", [s.replay(s.encode(pair)).gain for pair in shuffled])


def awkward() -> None:
    """A resent image, single images, and a change of domain half-way."""
    streams = {s: s.encode(s.listed()[:200]) for s in SETS}
    report("one image 1,000 times", [s.replay(x[:1] * 1000).gain for s, x in streams.items()])
    for s in (EUROSAT, TRASH):
        report(f"{s.name}: one per request", [s.replay(streams[s], batch_size=1).gain])
    edits = {"grey": ImageOps.grayscale, "blur": lambda i: i.filter(ImageFilter.GaussianBlur(3))}
    for s, edit in ((EUROSAT, "grey"), (TRASH, "blur"), (APPAREL, "blur")):
        samples = s.listed()[:800]
        half = len(samples) // 2
        with tempfile.TemporaryDirectory() as folder:
            stream = s.encode(samples[:half] + edited(samples[half:], edits[edit], Path(folder)))
        report(f"{s.name}: {edit} half-way", [s.replay(stream).gain])


def outsiders() -> None:
    """30% foreign images, or 70% frames of one scene. Gains are on the set's own images."""
    own = {s: s.encode(s.listed()[:SHORT]) for s in SETS}
    report("without outsiders", [s.replay(own[s]).gain for s in SETS])

    runs = []
    for s in SETS:
        pool = [item for other in SETS if other != s for item in own[other]]
        runs.append(s.replay(mixed(own[s], random.Random(0).sample(pool, SHORT * 3 // 7))))
    fits = [[answer["fit"] for answer in run.answers] for run in runs]
    report("30% foreign", [run.gain for run in runs])
    report("AUROC of fit", [run.auroc(fit) for run, fit in zip(runs, fits, strict=True)], "6.1f")
    report("AUROC of top cosine", [run.auroc(run.top_cosines) for run in runs], "6.1f")
    splits = [run.split(fit) for run, fit in zip(runs, fits, strict=True)]
    for threshold in (0.5, 0.6):
        for side, name in enumerate(("own", "foreign")):
            shares = [100 * (split[side] < threshold).mean() for split in splits]
            report(f"{name} images with fit < {threshold}", shares, "6.1f")

    with tempfile.TemporaryDirectory() as folder:
        scene = TRASH.listed()[-1:] * (SHORT * 7 // 3)
        frames = TRASH.encode(edited(scene, still_camera(), Path(folder)))
    report("70% frames", [s.replay(mixed(own[s], frames)).gain for s in SETS])


def labels() -> None:
    """Four labelled images per class, on eurosat, flowers, trash and textures."""
    for s in (EUROSAT, FLOWERS, TRASH, TEXTURES):
        stream = s.encode(s.listed())
        examples = s.encode(dataset.first_per_class(s.samples("train"), 4, seed=0))
        runs = s.replay(stream, examples), s.replay(stream, examples, learn=False)
        report(f"{s.name}: with, without the stream", [run.accuracy for run in runs], "6.1f")


def ablation() -> None:
    """No prompt; then the head without each of its parts, in batches of 128 to save time."""
    with head_only():
        report("without the prompt, shuffled", [s.replay(s.encode(s.listed())).gain for s in SETS])
    for part, values in PARTS.items():
        with ExitStack() as patches:
            patches.enter_context(head_only())
            for name, value in values.items():
                patches.enter_context(mock.patch(f"clipshift.adapters.methods.auto.{name}", value))
            for order in ("shuffled", "absent", "tail"):
                runs = [s.replay(s.encode(s.listed(order)), batch_size=128) for s in SETS]
                report(f"without {part}, {order}", [run.gain for run in runs])


def _seconds(work, *arguments) -> float:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def speed() -> None:
    """CPU seconds at 100 classes with a full buffer, filled up with other sets' images."""
    stream = [image for s in (CALTECH, FLOWERS, TEXTURES) for image, _ in s.encode(s.listed())]
    with bench_for(CALTECH.model).task(CALTECH.spec()) as task:
        print(f"first update: {_seconds(task.stream, stream[:32]):.2f} s")
        with head_only():
            task.study(stream[32:4500])
        updates = [_seconds(task.stream, stream[i : i + 32]) for i in range(4500, 4820, 32)]
        print(f"later updates: median {median(updates):.2f} s, slowest {max(updates):.2f} s")
        version = task.version

    backbone = version.task.backbone
    for size in (1, 32):
        pixels = torch.randint(256, (size, *backbone.image.size, 3), dtype=torch.uint8)
        encoding = median(_seconds(backbone.image, pixels) for _ in range(3))
        scoring = median(_seconds(version.classify, version.memory[:size]) for _ in range(30))
        print(f"batch of {size}: encoding {encoding * 1e3:.1f} ms, scoring {scoring * 1e3:.2f} ms")

    text = Text.read(version.task.vocabulary, never_pause)
    for copies in (1, 10):
        images = version.memory.repeat(copies, 1)
        images = F.normalize(images + 0.01 * torch.randn_like(images))
        unlabelled = torch.full((len(images),), UNLABELLED, device=images.device)
        print(f"fit on {len(images):,}: {_seconds(fitting.fit, images, unlabelled, text):.2f} s")


def http() -> None:
    """The shuffled trash stream, sent to a server as fast as it answers."""
    samples, backbone = TRASH.listed(), bench_for(TRASH.model).engine.catalog.models.named(None)
    with tempfile.TemporaryDirectory() as folder, serving([backbone], data_dir=folder) as client:
        task, results = client.new_task(TRASH.spec().labels), []
        for start in range(0, len(samples), 32):
            files = [sample.path.read_bytes() for sample in samples[start : start + 32]]
            results += client.classify(task, files)["results"]
    pairs = list(zip(results, samples, strict=True))
    gain = fmean((r["label"] == s.label) - (r["zero_shot"]["label"] == s.label) for r, s in pairs)
    report("trash over HTTP", [100 * gain])


EXPERIMENTS = [listed, fresh, few_classes, vit_b_16, rn50, narrow, awkward, outsiders, labels]
EXPERIMENTS += [ablation, speed, http]

if __name__ == "__main__":
    by_name = {experiment.__name__: experiment for experiment in EXPERIMENTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(by_name))
    parser.add_argument("--head-only", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for experiment in [by_name[name] for name in arguments.names] or EXPERIMENTS:
        print(f"\n{experiment.__name__}: {experiment.__doc__ or ''}", flush=True)
        with head_only() if arguments.head_only else nullcontext():
            experiment()
