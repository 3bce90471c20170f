"""The learner's promises, on the engine alone with a stand-in model."""

import os
import sys
import threading
import time

import pytest
import torch

from benchmarks import stand_in
from clipshift.adapters.core.method import State
from clipshift.adapters.methods.upl import UPL
from clipshift.service import jobs
from clipshift.service.cli.local.replay import Bench
from clipshift.service.settings import Settings
from clipshift.service.spec import TaskSpec
from clipshift.service.worker.device import Device, Interrupted
from tests.support.photos import CLASSES


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(Settings(cache_dir=tmp_path_factory.mktemp("cache")), [stand_in.backbone()])


@pytest.fixture
def task(bench):
    with bench.task(TaskSpec(classes=CLASSES, method="upl", options={"buffer_size": 100})) as task:
        yield task


def images(count, seed=0):
    rows = torch.randn(count, stand_in.WIDTH, generator=torch.Generator().manual_seed(seed))
    unit = torch.nn.functional.normalize(rows).numpy()
    return [jobs.Image(f"{seed:016x}{n:016x}", embedding=e.tobytes()) for n, e in enumerate(unit)]


def head(task):
    return task.engine.records.head(task.id)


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
        task.stream(images(80), batch_size=80)
    assert (task.status["withheld"]["reason"], head(task).version) == (reason, 0)
    assert task.status["buffer"]["size"] == 80
    task.stream(images(8, seed=1))
    assert (task.status["withheld"], head(task).version) == (None, 1)


@pytest.mark.parametrize("change", ["reset", "freeze"])
def test_an_update_under_way_cannot_undo_a_change(task, monkeypatch, change):
    learn = UPL.learn

    def learn_then_change(*arguments):
        state = learn(*arguments)
        if change == "reset":
            task.engine.control(jobs.ResetTask(task=task.id))
        else:
            task.engine.records.edit(task.id, lambda head, _: head.set_frozen(True))
        return state

    monkeypatch.setattr(UPL, "learn", learn_then_change)
    task.stream(images(32))
    assert task.engine.catalog.published(task.id)[1].state.steps == 0


def test_an_image_labelled_while_it_is_being_evicted_stays(task, monkeypatch):
    old, learn = images(100), UPL.learn
    task.stream(old, batch_size=100)

    def label_then_learn(*arguments):
        for image in old:
            task.engine.control(jobs.GiveFeedback(image.id, jobs.Label("cat", True), task=task.id))
        return learn(*arguments)

    monkeypatch.setattr(UPL, "learn", label_then_learn)
    task.stream(images(100, seed=1), batch_size=100)
    assert task.status["holdout"]["images"] == 100


def test_waiting_batches_merge_into_one_update_and_the_inbox_is_bounded(task):
    for seed in range(5):
        task.classify(images(100, seed), learn=True)
    assert (head(task).images_seen, head(task).waiting) == (500, 356)
    task.adapt()
    assert (head(task).version, head(task).waiting, task.status["buffer"]["size"]) == (1, 0, 100)


def test_a_request_does_not_wait_for_a_pause_and_the_learner_then_gives_way():
    device, turns, started = Device(learner_share=0.5), [], threading.Event()

    def answer():
        with device.answering():
            started.set()
            time.sleep(0.1)
            turns.append("request")

    with device.learning():
        threading.Thread(target=answer).start()
        assert started.wait(60)
        device.pause()
        turns.append("slice")
        device.close()
        with pytest.raises(Interrupted):
            device.pause()
    assert turns == ["request", "slice"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has priorities for threads")
def test_only_the_learner_runs_at_a_low_priority(client):
    priorities = {
        (thread.name, os.getpriority(os.PRIO_PROCESS, thread.native_id) > os.nice(0))
        for thread in threading.enumerate()
        if thread.name in ("answer", "control", "learn")
    }
    assert priorities == {("answer", False), ("control", False), ("learn", True)}
