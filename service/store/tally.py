"""Counts of the answers that a task has given since its last reset."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, field, msgpack

from clipshift.service.results import Answer, Stats, Stretch
from clipshift.service.store.base import Shelf, Store, Writes

BINS = 10
STRETCHES = 64  # at most, whatever the length of the stream
_TOTALS = "totals"


class _Stretch(Struct, array_like=True):
    """Sums over consecutive answers."""

    answers: int = 0
    changed: int = 0
    score: float = 0.0
    zero_shot_score: float = 0.0
    by_companion: int = 0

    def __add__(self, other: _Stretch) -> _Stretch:
        return _Stretch(
            self.answers + other.answers,
            self.changed + other.changed,
            self.score + other.score,
            self.zero_shot_score + other.zero_shot_score,
            self.by_companion + other.by_companion,
        )

    def means(self) -> Stretch:
        compared = self.answers - self.by_companion
        means = Stretch(
            answers=self.answers,
            changed=self.changed,
            score=round(self.score / self.answers, 4),
            zero_shot_score=round(self.zero_shot_score / compared, 4) if compared else None,
        )
        if self.by_companion:
            means["by_companion"] = self.by_companion
        return means


class _Totals(Struct):
    none: int = 0
    confidence: list[int] = field(default_factory=lambda: [0] * BINS)
    stretches: list[_Stretch] = []
    stretch_length: int = 8

    def count(self, answer: Answer) -> None:
        self.none += answer["label"] is None
        self.confidence[min(BINS - 1, int(answer["score"] * BINS))] += 1
        if not self.stretches or self.stretches[-1].answers == self.stretch_length:
            if len(self.stretches) == STRETCHES:
                pairs = zip(self.stretches[::2], self.stretches[1::2], strict=True)
                self.stretches = list(itertools.starmap(_Stretch.__add__, pairs))
                self.stretch_length *= 2
            self.stretches.append(_Stretch())
        if plain := answer["zero_shot"]:
            changed = int(answer["label"] != plain["label"])
            self.stretches[-1] += _Stretch(1, changed, answer["score"], plain["score"])
        else:
            self.stretches[-1] += _Stretch(1, score=answer["score"], by_companion=1)


class _ClassCounts(Struct, array_like=True):
    given: int = 0
    by_zero_shot: int = 0


def count(store: Store, task: str, answers: Sequence[Answer], writes: Writes) -> None:
    """Each class has its own key, so the cost does not grow with the classes."""
    given = [answer["label"] for answer in answers if answer["label"] is not None]
    plain = [answer["zero_shot"]["label"] for answer in answers if answer["zero_shot"]]
    totals, classes = _read(store, task, {*given, *plain})
    for answer in answers:
        totals.count(answer)
    for label in given:
        classes[label].given += 1
    for label in plain:
        classes[label].by_zero_shot += 1
    writes[Shelf.TALLY] |= {_TOTALS: msgpack.encode(totals)} | _packed(classes)


def merge(store: Store, task: str, moves: Mapping[str, str], writes: Writes) -> None:
    _, before = _read(store, task, {*moves, *moves.values()})
    after = {label: _ClassCounts() for label in before}
    for label, counts in before.items():
        after[moves.get(label, label)].given += counts.given
        after[moves.get(label, label)].by_zero_shot += counts.by_zero_shot
    writes[Shelf.TALLY] |= _packed(after)


def stats(store: Store, task: str, class_ids: Sequence[str]) -> Stats:
    totals, classes = _read(store, task, class_ids)
    whole = sum(totals.stretches, _Stretch())
    counted = Stats(
        answers=whole.answers,
        per_class={label: counts.given for label, counts in classes.items()},
        zero_shot_per_class={label: counts.by_zero_shot for label, counts in classes.items()},
        none=totals.none,
        changed=whole.changed,
        confidence=totals.confidence,
        series=[stretch.means() for stretch in totals.stretches],
    )
    if whole.by_companion:
        counted["by_companion"] = whole.by_companion
    return counted


def _key(class_id: str) -> str:
    return f"class/{class_id}"


def _read(
    store: Store, task: str, class_ids: Iterable[str]
) -> tuple[_Totals, dict[str, _ClassCounts]]:
    keys = {label: _key(label) for label in class_ids}
    found = store.read(task, Shelf.TALLY, [_TOTALS, *keys.values()])
    totals = msgpack.decode(found[_TOTALS], type=_Totals) if _TOTALS in found else _Totals()
    return totals, {
        label: msgpack.decode(found[key], type=_ClassCounts) if key in found else _ClassCounts()
        for label, key in keys.items()
    }


def _packed(classes: Mapping[str, _ClassCounts]) -> dict[str, bytes]:
    return {_key(label): msgpack.encode(counts) for label, counts in classes.items()}
