"""A task that never stands still can still be changed and saved, and costs only what changed."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch

from benchmarks import stand_in
from clipshift.adapters.core import snapshot
from clipshift.adapters.methods.auto.method import Auto
from clipshift.service import jobs
from clipshift.service.store import Records, RedisStore, Shelf, SqliteStore, TaskRecord, records
from clipshift.service.worker import lifecycle
from clipshift.service.worker.models import Models
from tests.support.engines import Driven, new_engine
from tests.support.photos import noise
from tests.support.servers import serving


@pytest.fixture(scope="module")
def model():
    return stand_in.backbone()


@pytest.fixture(params=["sqlite", "redis"])
def task(request, model):
    is_redis = request.param == "redis"
    store = RedisStore(request.getfixturevalue("redis_server").url) if is_redis else None
    return Driven.create(new_engine(model, store), method="upl", options={"buffer_size": 300})


def elsewhere(task, model):
    """The same task on another worker."""
    return Driven(new_engine(model, task.engine.records.store), task.id)


def test_an_update_reads_only_what_changed(task, model, monkeypatch):
    other = elsewhere(task, model)
    task.teach(task.images(300))
    task.teach(task.images(4, seed=1))
    other.teach(task.images(4, seed=2))
    other.label(task.images(1, seed=3), ["cat"])
    store, counts = task.engine.records.store, Counter()

    def counted(reading):
        def count(task_id, shelf, *keys):
            counts[shelf] += len(found := reading(task_id, shelf, *keys))
            return found

        return count

    for name in ("read", "keys"):
        monkeypatch.setattr(store, name, counted(getattr(store, name)))
    assert task.teach(task.images(4, seed=4))["buffer"]["size"] == 300
    assert counts[Shelf.IMAGES] <= 9 and counts[Shelf.LABELS] <= 2


def test_a_worker_that_has_missed_too_much_reads_everything(task, model, monkeypatch):
    monkeypatch.setattr(records, "JOURNAL_LENGTH", 2)
    task.teach(task.images(8))
    other = elsewhere(task, model)
    for seed in range(1, 5):
        other.label(task.images(1, seed), ["cat"])
    assert task.adapt()["examples"] == 4


@pytest.mark.parametrize("job", ["change", "reset", "forget", "restore"])
def test_a_rewrite_is_planned_once_whatever_comes_meanwhile(task, model, monkeypatch, job):
    task.teach(images := task.images(300))
    task.do(jobs.TakeSnapshot, "s")
    other, review, plans = elsewhere(task, model), lifecycle.review, []

    def review_amid_traffic(*arguments):
        plans.append(task.images(1, seed=10 + len(plans)))
        other.label(plans[-1], ["cat"])
        other.teach(task.images(50, seed=20 + len(plans)))
        return review(*arguments)

    monkeypatch.setattr(lifecycle, "review", review_amid_traffic)
    arguments = {
        "change": (jobs.ChangeTask, None, None, {"cat": "kitten"}),
        "reset": (jobs.ResetTask,),
        "forget": (jobs.ForgetImage, images[-1].id),
        "restore": (jobs.RestoreSnapshot, "s", True),
    }
    task.do(*arguments[job])
    ((labelled,),) = plans
    label = task.engine.records.labels(task.id)[labelled.id].label
    assert label == ("kitten" if job == "change" else "cat")
    assert other.adapt()["examples"] == 1 and other.version.number == task.version.number


def test_snapshots_are_whole_under_steady_labels_and_traffic(task, model):
    other, stop, acknowledged = elsewhere(task, model), threading.Event(), []

    def keep_busy():
        for seed in range(10_000):
            other.label(labelled := task.images(1, 2 * seed), ["cat"])
            acknowledged.append(labelled[0].id)
            other.teach(task.images(8, 2 * seed + 1))
            if stop.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            for name in "abcde":
                before = set(acknowledged)
                task.do(jobs.TakeSnapshot, name)
                file = task.engine.records.snapshot(task.id, name)
                assert before <= snapshot.read_header(file).labels.keys()
                task.do(jobs.ImportSnapshot, f"{name}-again", file)
        finally:
            stop.set()
    busy.result()


def test_a_transaction_that_keeps_losing_has_the_others_wait():
    tasks, runs = Records(SqliteStore(None)), []
    tasks.create("t", TaskRecord(model="m", fingerprint="f"), {})

    def count(record, _):
        record.images_seen += 1

    with ThreadPoolExecutor(1) as pool:

        def slow(record, _):
            runs.append(rival := pool.submit(tasks.edit, "t", count))
            if not tasks.get("t").reserved:
                rival.result()
            record.frozen = True

        tasks.edit("t", slow)
    assert len(runs) == records.HOPEFUL_ATTEMPTS + 1 == tasks.get("t").images_seen
    assert tasks.get("t").frozen and not tasks.get("t").reserved


def test_a_dead_writers_reservation_runs_out():
    tasks, dead = Records(SqliteStore(None)), records.Reservation("dead", 0.05)
    tasks.create("t", TaskRecord(model="m", fingerprint="f", reserved=dead), {})
    tasks.edit("t", lambda record, _: record.set_frozen(True))
    assert tasks.get("t").frozen and not tasks.get("t").reserved


def test_practice_gives_way_to_every_head_and_ends_up_in_snapshots(model, monkeypatch):
    practise, practising, allowed = Auto.practise, threading.Semaphore(0), threading.Event()

    def endlessly(method, state, memory, pause):
        practising.release()
        while not allowed.wait(0.01):
            pause()
        return practise(method, state, memory, pause)

    monkeypatch.setattr(Auto, "practise", endlessly)
    monkeypatch.setattr("clipshift.service.api.routes.snapshots.LEARNING_PATIENCE", 120)
    with serving([model], data_dir=None) as client:
        task = client.new_task(options={"companion": False})
        for version in (1, 2):
            images = [noise(f"{version}.{n}") for n in range(20)]
            assert client.teach(task, images)["version"] == version
            assert practising.acquire(timeout=60)
        allowed.set()
        assert safetensors.torch.load(client.snapshot(task, "s"))["state.steps"] > 0
        assert client.task(task)["version"] == 2


def test_large_tasks_being_made_hold_up_no_label(model, monkeypatch):
    with serving([model], data_dir=None) as client, ThreadPoolExecutor(4) as pool:
        task, making, done = (
            client.new_task(method="upl"),
            threading.Semaphore(0),
            threading.Event(),
        )
        new_method = Models.new_method

        def slowly(*arguments):
            making.release()
            done.wait(120)
            return new_method(*arguments)

        monkeypatch.setattr(Models, "new_method", slowly)
        made = [pool.submit(client.new_task, method="zero_shot") for _ in range(4)]
        assert all(making.acquire(timeout=60) for _ in range(3))
        files = {"images": ("a.png", noise(1))}
        client.ok("POST", f"/tasks/{task}/examples", files=files, data={"label": "cat"})
        assert not any(future.done() for future in made)
        done.set()
