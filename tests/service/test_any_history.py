"""Whatever a user does, in whatever order, labels are kept and count, and a restore is exact."""

import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from clipshift.adapters.core import snapshot
from clipshift.adapters.core.labels import Label
from clipshift.service import jobs
from clipshift.service.store import SqliteStore
from tests.support.engines import Driven, new_engine

NAMES = ["cat", "rocket", "coffee", "horse"]
OPTIONS = {"auto": {"pace": 0.05}, "coop": {"steps": 2, "context_length": 2}}
ANY = st.integers(0, 10**6)


@dataclass(frozen=True)
class Moment:
    """A snapshot, and how the task went on from it."""

    name: str
    classes: list
    labels: dict
    sequel: int
    scores: list


def pick(items, number):
    return list(items)[number % len(items)]


class History(RuleBasedStateMachine):
    def __init__(self, backbone, method):
        super().__init__()
        self.folder, self.backbone, self.method = tempfile.TemporaryDirectory(), backbone, method
        options = OPTIONS[method] | {"buffer_size": 16}
        self.task = Driven.create(self.open(), NAMES[:3], method=method, options=options)
        self.classes, self.labels, self.moments = NAMES[:3], {}, []
        self.seeds, self.sent = itertools.count(1), {}
        self.probes = self.task.images(3, seed=0)

    def open(self):
        return new_engine(self.backbone, SqliteStore(Path(self.folder.name) / "store.sqlite"))

    def teardown(self):
        self.task.engine.records.store.close()
        self.folder.cleanup()

    def fresh(self, count):
        images = self.task.images(count, next(self.seeds))
        self.sent |= {image.id: image for image in images}
        return images

    def go_on(self, seed):
        """The same things happen to the original and to the restored task."""
        *stream, example = images = self.task.images(9, seed)
        self.sent |= {image.id: image for image in images}
        self.task.label([example], self.classes[:1])
        self.labels[example.id] = Label(self.classes[0])
        self.task.teach(stream)
        answers = self.task.classify(self.probes, learn=False)
        return [{top["label"]: top["score"] for top in answer["top"]} for answer in answers]

    @rule(count=st.integers(1, 12))
    def classify(self, count):
        self.task.classify(self.fresh(count))

    @rule(which=ANY, background=st.booleans(), holdout=st.booleans(), image=st.none() | ANY)
    def label(self, which, background, holdout, image):
        (image,) = (
            self.fresh(1) if image is None or not self.sent else [pick(self.sent.values(), image)]
        )
        label = None if background and which % 3 == 0 else pick(self.classes, which)
        self.task.label([image], [label], holdout)
        self.labels[image.id] = Label(label, holdout)

    @precondition(lambda self: self.method == "auto")
    @rule(which=ANY)
    def give_feedback(self, which):
        self.task.classify([image := self.fresh(1)[0]])
        self.labels[image.id] = Label(pick(self.classes, which))
        self.task.do(jobs.GiveFeedback, {image.id: self.labels[image.id]})

    @precondition(lambda self: self.labels)
    @rule(which=ANY)
    def forget(self, which):
        self.task.do(jobs.ForgetImage, image_id := pick(self.labels, which))
        del self.labels[image_id]

    @rule()
    def adapt(self):
        status = self.task.adapt()
        known = (None, *self.classes)
        examples = {
            i: x.label for i, x in self.labels.items() if not x.holdout and x.label in known
        }
        assert status["examples"] == len(examples)
        assert not status["withheld"] or status["withheld"]["reason"] != "failed"
        if self.method == "auto" and examples:
            assert self.task.labels_for([self.sent[i] for i in examples]) == [*examples.values()]

    @rule()
    def take_a_snapshot(self):
        seed = next(self.seeds)
        self.task.do(jobs.TakeSnapshot, name := f"s{seed}")
        self.moments.append(Moment(name, self.classes, dict(self.labels), seed, self.go_on(seed)))

    @precondition(lambda self: self.moments)
    @rule(which=ANY, keep_labels=st.booleans())
    def restore(self, which, keep_labels):
        moment = pick(self.moments, which)
        backup = self.task.do(jobs.RestoreSnapshot, moment.name, keep_labels)
        kept = snapshot.read_header(self.task.engine.records.snapshot(self.task.id, backup))
        assert kept.labels == self.labels
        self.classes = moment.classes
        own = self.labels if keep_labels else {}
        usable = {i: x for i, x in own.items() if x.label in (None, *moment.classes)}
        self.labels = own | moment.labels | usable
        if not keep_labels:
            expected = [pytest.approx(scores, abs=1e-4) for scores in moment.scores]
            assert self.go_on(moment.sequel) == expected

    @rule()
    def reset(self):
        self.task.do(jobs.ResetTask)

    @rule(classes=st.lists(st.sampled_from(NAMES), min_size=2, max_size=4, unique=True))
    def change_classes(self, classes):
        self.task.do(jobs.ChangeTask, [{"id": name, "name": name} for name in classes])
        self.classes = classes

    @rule(which=ANY, into=st.sampled_from(NAMES))
    def merge(self, which, into):
        old = pick(self.classes, which)
        if len(classes := list(dict.fromkeys(into if c == old else c for c in self.classes))) > 1:
            self.task.do(jobs.ChangeTask, merge={old: into})
            self.classes = list(self.task.version.vocabulary.ids)
            assert set(self.classes) == set(classes)
            moved = {i: Label(into, x.holdout) for i, x in self.labels.items() if x.label == old}
            self.labels |= moved

    @rule()
    def restart(self):
        self.task.engine.records.store.close()
        self.task = Driven(self.open(), self.task.id)

    @invariant()
    def the_store_and_the_worker_have_every_label(self):
        engine = self.task.engine
        assert engine.records.labels(self.task.id) == self.labels
        assert engine.catalog.buffer(self.task.id, self.task.record).labels == self.labels
        assert self.task.record.waiting == len(engine.catalog.inbox(self.task.id, self.task.record))


@pytest.mark.parametrize("method", OPTIONS)
def test_any_history(backbone, method):
    budget = settings(max_examples=10, stateful_step_count=30, suppress_health_check=[*HealthCheck])
    run_state_machine_as_test(lambda: History(backbone, method), settings=budget)
