"""The figures of docs/labels.md, from a worker's engine on cached embeddings.

Each set is answered by weights that were trained without it, which `make train` makes.
"""

import argparse
import contextlib
import random
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, median
from unittest import mock

import torch
import torch.nn.functional as F

from benchmarks import stand_in
from benchmarks.data import data_folder
from clipshift.adapters.core.labels import Label
from clipshift.adapters.methods.auto.network import WEIGHTS, load_refiner
from clipshift.adapters.selection import rank_within_class
from clipshift.service import jobs
from clipshift.service.images.decoding import decode
from clipshift.service.settings import Settings
from clipshift.service.worker import report as reports
from clipshift.service.worker.models import Models, describe_model
from tests.support.engines import Driven, new_engine
from training.data import CODES, SCORED_MODELS, Library, Pool
from training.figures import report
from training.folds import use_one_core, without

FEW_CLASSES = 10
ROUNDS = 3  # in which the suggested labels are asked for
NAMINGS = ("names", "codes")
# The prompt's steps take most of the time, and have no part in the answers.
OPTIONS = {"pace": 1e-9}


class Trial:
    """A task on one set. 60% of the set is its stream, and the rest is fresh."""

    def __init__(self, library: Library, pool: Pool, naming: str, seed: int) -> None:
        chance = random.Random(f"{pool.name} {seed}")
        codes = chance.sample(CODES, len(pool.names))
        self.classes = pool.names if naming == "names" else codes
        template = {"template": library.task(pool.name)["template"]} if naming == "names" else {}
        engine = new_engine(library.backbone(pool.model))
        self.task = Driven.create(engine, self.classes, options=OPTIONS, **template)

        rows = chance.sample(range(len(pool.truth)), len(pool.truth))
        ids = [f"{chance.getrandbits(128):032x}" for _ in rows]
        images = [
            _image(i, pool.images[r], pool.companion[r]) for i, r in zip(ids, rows, strict=True)
        ]
        self.targets = pool.truth[rows]
        self.truth = {i: self.classes[c] for i, c in zip(ids, self.targets.tolist(), strict=True)}
        self.images, self.chance, cut = images, chance, len(rows) * 3 // 5
        self.stream, self.fresh = images[:cut], images[cut:]

    def see_stream(self) -> None:
        self.task.classify(self.stream, listed=True)
        self.task.adapt()

    def suggested(self, count: int, purpose: str = "teach") -> list[str]:
        return [
            row["image_id"] for row in self.task.do(jobs.Suggest, count, purpose)["suggestions"]
        ]

    def label(self, image_ids: Sequence[str], holdout: bool = False) -> None:
        self.task.do(jobs.GiveFeedback, {i: Label(self.truth[i], holdout) for i in image_ids})
        self.task.adapt()

    def teach(self, count: int) -> None:
        for part in torch.arange(count).tensor_split(ROUNDS):
            self.label(self.suggested(len(part)))

    def first_of_each_class(self, count: int, images: Sequence[jobs.Image]) -> list[jobs.Image]:
        """Of the stream or of all the images, whose order is random."""
        ranks = rank_within_class(self.targets[: len(images)], torch.zeros(len(images)))
        return [image for image, rank in zip(images, ranks.tolist(), strict=True) if rank < count]

    def fresh_answers(self) -> list[tuple[str, dict]]:
        answers = self.task.classify(self.fresh, learn=False, top_k=1)
        return [(self.truth[image.id], a) for image, a in zip(self.fresh, answers, strict=True)]

    def accuracy(self) -> float:
        return 100 * fmean(truth == answer["label"] for truth, answer in self.fresh_answers())


def _image(image_id: str, model: torch.Tensor, companion: torch.Tensor) -> jobs.Image:
    rows = {"model": model, "companion": companion}
    return jobs.Image(image_id, features={k: v.float().numpy().tobytes() for k, v in rows.items()})


class Bench:
    def __init__(self, library: Library, asked: argparse.Namespace) -> None:
        self.library, self.seeds, self._shipped = library, range(asked.seeds), asked.shipped
        self.pools = [library.pool(name, asked.model, asked.images) for name in library.sets()]
        self.small = [pool for pool in self.pools if len(pool.names) <= FEW_CLASSES]

    @contextlib.contextmanager
    def weights_for(self, pool: Pool) -> Iterator[None]:
        file = WEIGHTS if self._shipped else without(self.library, pool.name)
        refiner = load_refiner(file)
        with mock.patch(
            "clipshift.adapters.methods.auto.method.shipped_refiner", lambda _: refiner
        ):
            yield

    def table(self, pools: Sequence[Pool], run: Callable[[Pool, str, int], dict]) -> None:
        """Each figure that `run` returns, as its mean over the seeds."""
        print(" " * 34, *(f"{pool.name[:6]:>6}" for pool in pools), "|   mean")
        for naming in NAMINGS:
            figures = defaultdict(list)
            for pool in pools:
                with self.weights_for(pool):
                    runs = [run(pool, naming, seed) for seed in self.seeds]
                for name in runs[0]:
                    figures[name].append(fmean(own[name] for own in runs))
            for name, values in figures.items():
                report(f"{naming}: {name}", values, "6.1f")


def teach(bench: Bench) -> None:
    """Accuracy on fresh images. "Of each class" presumes that someone has found every class."""

    def run(pool: Pool, naming: str, seed: int) -> dict[str, float]:
        drawn, blind, guided = trials = [Trial(bench.library, pool, naming, seed) for _ in range(3)]
        for trial in trials:
            trial.see_stream()
        figures = {"no labels": drawn.accuracy()}
        for count in (2, 6):
            drawn.label([image.id for image in drawn.first_of_each_class(count, drawn.stream)])
            figures[f"{count} random of each class"] = drawn.accuracy()
            blind.label([image.id for image in blind.stream[: count * len(pool.names)]])
            figures[f"{count} random per class"] = blind.accuracy()
        guided.teach(2 * len(pool.names))
        return figures | {"2 suggested per class": guided.accuracy()}

    bench.table(bench.small, run)


def recheck(bench: Bench) -> None:
    """The share of wrong labels in the first tenth, when a tenth of 16 per class are wrong."""

    def run(pool: Pool, naming: str, seed: int) -> dict[str, float]:
        trial = Trial(bench.library, pool, naming, seed)
        images = trial.first_of_each_class(16, trial.images)
        labels = {image.id: trial.truth[image.id] for image in images}
        wrong = trial.chance.sample(list(labels), round(len(labels) / 10))
        for image_id in wrong:
            labels[image_id] = trial.chance.choice(
                [c for c in trial.classes if c != labels[image_id]]
            )
        trial.task.label(images, labels.values())
        return {
            "found": 100 * len({*trial.suggested(len(wrong), "recheck")} & {*wrong}) / len(wrong)
        }

    bench.table(bench.pools, run)


def intervals(bench: Bench) -> None:
    """Holdouts drawn again and again from a set's fresh images, which stand for the stream."""
    held: dict[tuple[int, str], list[float]] = defaultdict(list)
    for pool in bench.pools:
        with bench.weights_for(pool):
            trial = Trial(bench.library, pool, "names", 0)
            trial.see_stream()
            trial.teach(12)
            everything, accuracy = trial.fresh_answers(), trial.accuracy() / 100
        scores = torch.tensor([answer["score"] for _, answer in everything], dtype=torch.float64)
        right = torch.tensor([truth == answer["label"] for truth, answer in everything]).double()
        for size in (20, 60, 300, 1000):
            for _ in range(20 * len(bench.seeds)):
                truth, answers = zip(*trial.chance.choices(everything, k=size), strict=True)
                made = reports.summarise("", 0, trial.classes, truth, answers)
                low, high = made["accuracy"]["low"], made["accuracy"]["high"]
                held[size, "intervals that hold"].append(low <= accuracy <= high)
                for row in made["acceptance"]:
                    name, given = f"{row['precision']:.0%}", row["threshold"] is not None
                    held[size, f"reports with a {name} threshold"].append(given)
                    if given:
                        precision = float(right[scores >= row["threshold"]].mean())
                        held[size, f"{name} thresholds that hold"].append(
                            precision >= row["precision"]
                        )
                        held[size, f"{name} thresholds' precision"].append(precision)
    for (size, name), values in sorted(held.items()):
        print(f"holdout of {size}: {name}: {100 * fmean(values):.1f}% of {len(values):,}")


def measure(bench: Bench) -> None:
    """The whole loop: 12 suggested labels, then 100 suggested for measuring, then the report."""

    def run(pool: Pool, naming: str, seed: int) -> dict[str, float]:
        trial = Trial(bench.library, pool, naming, seed)
        trial.see_stream()
        trial.teach(12)
        trial.label(trial.suggested(100, "measure"), holdout=True)
        said, fresh = trial.task.do(jobs.MakeReport)["accuracy"], trial.accuracy()
        holds = 100 * (said["low"] <= fresh / 100 <= said["high"])
        return {"reported": 100 * said["value"], "on fresh images": fresh, "within interval": holds}

    bench.table(bench.small, run)


def _cpu_seconds(work: Callable[..., object], *arguments: object, **fields: object) -> float:
    started = time.process_time()
    work(*arguments, **fields)
    return time.process_time() - started


def cost(bench: Bench) -> None:
    """CPU time on one thread, with a full buffer of a set's images under a little noise."""
    pool = max(bench.pools, key=lambda pool: len(pool.names))
    backbone = bench.library.backbone(pool.model)

    def images(count: int) -> list[jobs.Image]:
        rows = torch.randint(len(pool.truth), (count,))
        views = (
            v[rows] + 0.01 * torch.randn(count, v.shape[1]) for v in (pool.images, pool.companion)
        )
        return [
            _image(uuid.uuid4().hex, *pair) for pair in zip(*map(F.normalize, views), strict=True)
        ]

    task = Driven.create(new_engine(backbone), pool.names, options=OPTIONS)
    for _ in range(20):
        task.classify(images(256), listed=True)
    task.label(images(200), [pool.names[n % len(pool.names)] for n in range(200)])
    size = task.adapt()["buffer"]["size"]
    asked = {f"12 to {p}": (jobs.Suggest, 12, p) for p in ("teach", "measure", "recheck")}
    asked |= {"200 to teach": (jobs.Suggest, 200), "a page of 60": (jobs.ListImages, 60)}
    for name, job in asked.items():
        seconds = []
        for _ in range(5):
            task.teach(images(1))  # a new version, for which nothing has been scored
            seconds.append(_cpu_seconds(task.do, *job))
        print(f"{size:,} images, {len(pool.names)} classes: {name}: {median(seconds):.2f} s")

    spent = {False: 0.0, True: 0.0}
    for listed in [False, True] * 48:
        spent[listed] += _cpu_seconds(task.classify, images(32), listed=listed)
    print(f"listing an answer: {(spent[True] - spent[False]) / (48 * 32) * 1000:.2f} ms an image")
    files = [path.read_bytes() for path in sorted((data_folder() / "trash").rglob("*.jpg"))[:300]]
    recipe = describe_model(backbone).preprocessing
    plain, both = (sum(_cpu_seconds(decode, f, recipe, t) for f in files) for t in (False, True))
    size = fmean(len(decode(file, recipe, True).thumbnail) for file in files)
    print(f"a thumbnail: {(both - plain) / len(files) * 1000:.2f} ms, {size / 1000:.1f} kB")


SECTIONS = {section.__name__: section for section in (teach, recheck, intervals, measure, cost)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--cache", type=Path, default=Settings().cache_dir / "training")
    parser.add_argument("--model", choices=SCORED_MODELS, default=SCORED_MODELS[-1])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--images", type=int, help="a sample of each set, which saves encoding")
    parser.add_argument("--shipped", action="store_true", help="use weights that saw every set")
    arguments = parser.parse_args()
    library = Library(data_folder(), arguments.cache)
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"there is no section {min(unknown)}")
    if not (arguments.shipped or all(without(library, name).exists() for name in library.sets())):
        parser.error("the cache lacks the weights: run `make train`, or add --shipped")

    use_one_core()
    bench = Bench(library, arguments)
    with mock.patch.object(Models, "companion", lambda _: stand_in.COMPANION):  # it never runs
        for name in arguments.sections or SECTIONS:
            print(f"\n{name}: {SECTIONS[name].__doc__}", flush=True)
            torch.manual_seed(0)
            SECTIONS[name](bench)


if __name__ == "__main__":
    main()
