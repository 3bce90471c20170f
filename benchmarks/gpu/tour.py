"""Takes a service through all that touches its device, and checks what comes back.

With random weights the names mean nothing, so the tasks learn three patterns from labels.
"""

import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import typer

import clipshift
from benchmarks.traffic import print_table
from clipshift.adapters.methods import METHODS
from tests.support.stand_ins import picture

# More than a shortlist of `auto` holds, so that its sparse products run. Three of them occur.
PAIRS = [(state, thing) for state in ("red", "wet", "old") for thing in ("car", "cup", "dog")]
CLASSES = [{"state": state, "object": thing} for state, thing in PAIRS]
LABELS = ["red car", "wet cup", "old dog"]
BATCH = 32

Rows = Iterator[Sequence[object]]


@dataclass(frozen=True)
class Tour:
    shift: clipshift.Client
    small: bool
    folder: Path

    def methods(self) -> Rows:
        yield "Method", "Learning, s", "Answering, images/s", "Withheld"
        further = [("upl", {"recipe": "offline", "prompts": 2}), ("plid", {"without": []})]
        for method, options in [*((name, {}) for name in METHODS), *further]:
            name = " ".join([method, *options])
            try:
                yield name, *self._method(method, options)
            except Exception:  # the other methods may still work
                traceback.print_exc()
                yield name, "FAILED", "", ""

    def engine(self) -> Rows:
        yield "The engine, with auto", "Result"
        task, count = self._taught("auto"), 64 if self.small else 2048
        yield "Images/s while learning, 4 clients", _flat_out(task, pictures(1000, count))[0]
        yield "Versions published", _adapted(task)["version"]
        probes = pictures(9000, 9)
        before = _answers(task, probes)
        task.save(file := self.folder / "task.safetensors")
        task.take_snapshot("kept")

        task.add_examples(pictures(9100, 6), LABELS * 2, holdout=True)
        (background,) = task.add_examples([picture(9200, size=(8, 48))], [None])
        _adapted(task)
        for purpose in ("teach", "measure", "recheck"):
            _require(task.suggestions(3, purpose), f"nothing was suggested to {purpose}")
        _require(len(list(task.images(8))) == 8, "images are missing from the list")
        _require(len(task.rank(probes[0], LABELS[:2])) == 2, "other classes were ranked")
        task.report()
        task.forget(background.image_id)
        task.change(CLASSES[:1])
        _adapted(task)
        _answers(task, probes)
        task.restore("kept")
        _require(_labels(_answers(task, probes)) == _labels(before), "a restore changed answers")
        yield "Suggestions, report, forgetting, a change of classes, a restore", "passed"

        loaded = clipshift.load(file, device="cpu").classify(probes)
        _require(_labels(loaded) == _labels(before), "the CPU reads its snapshot otherwise")
        yield "Its snapshot on the CPU", "the same labels"

    def cascade(self) -> Rows:
        yield "The cascade", "Images/s, 4 clients", "Answered by the companion", "Right"
        learned, count = (544, 64) if self.small else (1024, 2048)
        task = self._taught("auto", cascade=True)
        task.classify(pictures(1000, learned))
        for cascade, start in ((True, 30_000), (False, 60_000)):
            task.change(options={"cascade": cascade})
            _adapted(task)
            rate, results = _flat_out(task, pictures(start, count))
            alone = sum(result.answered_by == "companion" for result in results)
            right = sum(r.label == LABELS[i % 3] for i, r in enumerate(results))
            yield "on" if cascade else "off", rate, f"{alone / count:.0%}", f"{right / count:.0%}"
            _require(bool(alone) == cascade, f"the companion answered {alone} images")

    def _method(self, method: str, options: dict[str, Any]) -> Sequence[object]:
        fields, started = METHODS[method].Options.model_fields, time.perf_counter()
        # Few steps show as well as many that a step works.
        brief = {"steps": 2, "pace": 0.02} if self.small else {"steps": 20, "pace": 0.25}
        task = self._taught(method, **options, **{k: v for k, v in brief.items() if k in fields})
        task.classify(pictures(100, 12 if self.small else 128))
        status, seconds = _adapted(task), time.perf_counter() - started
        learned = status["version"] or status["withheld"] or method == "zero_shot"
        _require(learned, "nothing was learned")

        probes, started = pictures(9000, 4 if self.small else 128), time.perf_counter()
        _answers(task, probes)
        rate = len(probes) / (time.perf_counter() - started)
        task.change(CLASSES[:-1])
        _adapted(task)
        task.delete()
        return seconds, rate, status["withheld"]["reason"] if status["withheld"] else ""

    def _taught(self, method: str, **options: object) -> clipshift.Task:
        task_id = f"{method}-{time.monotonic_ns()}"
        task = self.shift.create_task(task_id, CLASSES, method=method, options=options)
        task.add_examples(pictures(0, 6), LABELS * 2)
        _adapted(task)
        return task


def pictures(start: int, count: int) -> list[bytes]:
    """They go round LABELS."""
    return [picture(3 * start + number) for number in range(count)]


def _flat_out(task: clipshift.Task, files: Sequence[bytes]) -> tuple[float, list[clipshift.Result]]:
    batches = [files[start : start + BATCH] for start in range(0, len(files), BATCH)]
    with ThreadPoolExecutor(4) as clients:
        started = time.perf_counter()
        results = [result for batch in clients.map(task.classify, batches) for result in batch]
    return len(files) / (time.perf_counter() - started), _checked(results)


def _answers(task: clipshift.Task, files: Sequence[bytes]) -> list[clipshift.Result]:
    return _checked(task.classify(files, adapt="off", explain=True))


def _checked(results: list[clipshift.Result]) -> list[clipshift.Result]:
    for result in results:
        _require(not result.error and 0 <= result.score <= 1, f"an answer was {result}")
    return results


def _adapted(task: clipshift.Task) -> Any:
    """The guard may well object to what random weights learn, but learning must not fail."""
    withheld = (status := task.adapt())["withheld"]
    _require(not withheld or withheld["reason"] not in ("failed", "non_finite"), str(withheld))
    return status


def _labels(results: Sequence[clipshift.Result]) -> list[str | None]:
    return [result.label for result in results]


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def main(
    part: Literal["methods", "engine", "cascade"],
    model: str = "SigLIP2-B-16",
    device: str = "cuda",
    small: bool = False,
) -> None:
    failed = False

    def watched(rows: Rows) -> Rows:
        nonlocal failed
        for row in rows:
            failed |= "FAILED" in row
            yield row

    with tempfile.TemporaryDirectory() as folder, clipshift.local(model, device=device) as shift:
        rows = getattr(Tour(shift, small, Path(folder)), part)()
        print_table(next(rows), watched(rows))
    sys.exit(failed)


if __name__ == "__main__":
    typer.run(main)
