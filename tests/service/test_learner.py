"""The learner's promises, on the engine alone with a stand-in model."""

import os
import sys
import threading
import time

import pytest
import torch

from benchmarks import stand_in
from clipshift.adapters.core.labels import Label
from clipshift.adapters.core.method import State
from clipshift.adapters.methods.upl import UPL
from clipshift.adapters.pausing import Interrupted
from clipshift.service import jobs
from clipshift.service.worker.scheduler import Scheduler
from tests.support.engines import Driven, new_engine


@pytest.fixture(scope="module")
def engine():
    return new_engine(stand_in.backbone())


@pytest.fixture
def task(engine):
    return Driven.create(engine, method="upl", options={"buffer_size": 100})


def out_of_memory(classes):
    raise torch.OutOfMemoryError("no room")


@pytest.mark.parametrize(
    ("reason", "spoil"),
    [
        ("non_finite", lambda classes: classes / 0),
        ("collapsed", torch.zeros_like),
        ("failed", out_of_memory),
    ],
)
def test_a_bad_update_is_withheld_until_a_good_one_comes(task, monkeypatch, reason, spoil):
    def learn(method, state, lesson):
        return State(state.tensors | {"classes": spoil(state.tensors["classes"])})

    with monkeypatch.context() as patch:
        patch.setattr(UPL, "learn", learn)
        task.teach(task.images(80))
    assert (task.status["withheld"]["reason"], task.record.version) == (reason, 0)
    assert task.status["buffer"]["size"] == 80
    task.teach(task.images(8, seed=1))
    assert (task.status["withheld"], task.record.version) == (None, 1)


@pytest.mark.parametrize("change", ["reset", "freeze"])
def test_an_update_under_way_cannot_undo_a_change(task, monkeypatch, change):
    learn = UPL.learn

    def learn_then_change(*arguments):
        state = learn(*arguments)
        if change == "reset":
            task.engine.control(jobs.ResetTask(task=task.id))
        else:
            task.engine.records.edit(task.id, lambda record, _: record.set_frozen(True))
        return state

    monkeypatch.setattr(UPL, "learn", learn_then_change)
    task.teach(task.images(32))
    assert task.version.state.steps == 0


def test_an_image_labelled_while_it_is_being_evicted_stays(task, monkeypatch):
    old, learn = task.images(100), UPL.learn
    task.teach(old)

    def label_then_learn(*arguments):
        for image in old:
            task.engine.control(jobs.GiveFeedback({image.id: Label("cat", True)}, task=task.id))
        return learn(*arguments)

    monkeypatch.setattr(UPL, "learn", label_then_learn)
    task.teach(task.images(100, seed=1))
    assert task.status["holdout"]["images"] == 100


def test_waiting_batches_merge_into_one_update_and_the_inbox_is_bounded(task):
    for seed in range(5):
        task.classify(task.images(100, seed))
    assert task.record.images_seen == 500 and task.record.waiting <= 356
    task.adapt()
    assert (task.record.version, task.record.waiting, task.status["buffer"]["size"]) == (1, 0, 100)
    held = task.engine.catalog.buffer(task.id, task.record).images.ids
    assert {image_id[:16] for image_id in held} <= {f"{seed:016x}" for seed in (3, 4)}  # the newest


def test_a_request_does_not_wait_for_a_pause_and_the_learner_then_gives_way():
    scheduler, turns, started = Scheduler(learner_share=0.5), [], threading.Event()

    def answer():
        with scheduler.answering():
            started.set()
            time.sleep(0.1)
            turns.append("request")

    with scheduler.learning():
        threading.Thread(target=answer).start()
        assert started.wait(60)
        scheduler.pause()
        turns.append("slice")
        scheduler.close()
        with pytest.raises(Interrupted):
            scheduler.pause()
    assert turns == ["request", "slice"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has priorities for threads")
def test_only_the_learner_runs_at_a_low_priority(client):
    priorities = {
        (thread.name, os.getpriority(os.PRIO_PROCESS, thread.native_id) > os.nice(0))
        for thread in threading.enumerate()
        if thread.name in ("answer", "control-0", "learn")
    }
    assert priorities == {("answer", False), ("control-0", False), ("learn", True)}
