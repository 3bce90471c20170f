"""What users have taught decides the answers, whatever else the task is doing."""

import pytest
import torch
import torch.nn.functional as F

from clipshift.adapters.core import snapshot, tensor_files
from clipshift.adapters.core.labels import Label
from clipshift.service import jobs, limits
from clipshift.service.errors import ServiceError
from clipshift.service.store import Document
from tests.support.engines import Driven, new_engine

NAMES = ["cat", "rocket", "coffee"]


@pytest.fixture(scope="module")
def engine(backbone):
    return new_engine(backbone)


@pytest.fixture
def task(engine):
    return Driven.create(engine, NAMES, options={"pace": 0.05})


def truth(count):
    return [NAMES[n % 3] for n in range(count)]


def lies(count):
    return [NAMES[(n + 1) % 3] for n in range(count)]


def accuracy(task):
    answers = task.labels_for(task.images(90, seed=99))
    return sum(a == b for a, b in zip(answers, truth(90), strict=True)) / 90


def advice(task):
    return {a["code"]: a["message"] for a in task.engine.records.document(task.id, Document.ADVICE)}


def test_a_rollback_outlasts_further_images(task):
    task.teach(task.images(60))
    task.do(jobs.TakeSnapshot, "good")
    task.label(mislabelled := task.images(30, seed=1), lies(30))
    task.adapt()
    assert task.labels_for(mislabelled) == lies(30)
    task.do(jobs.RestoreSnapshot, "good")
    assert task.teach(task.images(64, seed=2))["examples"] == 0
    assert task.labels_for(mislabelled) == truth(30) and accuracy(task) > 0.95


def test_a_promoted_snapshot_brings_its_corrections(engine, task):
    production, images = Driven.create(engine, NAMES[:2]), task.images(6)
    production.label(images[:2], ["rocket", "cat"])
    task.label(images, truth(6))
    task.do(jobs.TakeSnapshot, "staged")
    production.do(jobs.ImportSnapshot, "staged", engine.records.snapshot(task.id, "staged"))
    production.do(jobs.RestoreSnapshot, "staged")
    production.teach(task.images(32, seed=1))
    assert production.labels_for(images) == truth(6)


@pytest.mark.parametrize("frozen", [False, True])
def test_kept_labels_count_at_once(task, frozen):
    task.teach(task.images(40))
    task.do(jobs.TakeSnapshot, "old")
    task.label(images := task.images(3, seed=1), lies(3))
    task.do(jobs.ChangeTask, frozen=frozen)
    task.do(jobs.RestoreSnapshot, "old", keep_labels=True)
    assert task.labels_for(images) == lies(3)


def test_kept_labels_are_learned_from_by_a_prompt(engine):
    task = Driven.create(engine, NAMES, method="coop", options={"steps": 2})
    task.do(jobs.TakeSnapshot, "untaught")
    task.label(task.images(3), truth(3))
    task.adapt()
    task.do(jobs.RestoreSnapshot, "untaught", keep_labels=True)
    task.adapt()
    assert task.version.state.steps == 2


def test_a_snapshot_holds_images_that_the_learner_has_yet_to_see(task):
    task.classify(task.images(200))
    task.do(jobs.TakeSnapshot, "s")
    assert len(snapshot.read_header(task.engine.records.snapshot(task.id, "s")).image_ids) == 200
    task.do(jobs.ResetTask)
    task.do(jobs.RestoreSnapshot, "s")
    assert task.adapt()["buffer"]["size"] == 200


def test_a_restore_over_the_label_limit_changes_nothing(task, monkeypatch):
    task.label(task.images(3), truth(3))
    task.do(jobs.TakeSnapshot, "s")
    task.do(jobs.ForgetImage, task.images(1)[0].id)
    task.label(task.images(1, seed=1), truth(1))
    monkeypatch.setattr(limits, "LABELS", 3)
    before = task.record
    with pytest.raises(ServiceError, match="at most 3 labelled"):
        task.do(jobs.RestoreSnapshot, "s", keep_labels=True)
    assert task.record == before


def test_restores_work_at_the_limit_and_keep_the_newest_backups(task, monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOTS", 1)
    monkeypatch.setattr(limits, "AUTOMATIC_SNAPSHOTS", 2)
    task.do(jobs.TakeSnapshot, "s")
    backups = [task.do(jobs.RestoreSnapshot, "s") for _ in range(3)]
    assert [s["name"] for s in task.engine.records.snapshots(task.id)] == ["s", *backups[1:]]


def test_a_threshold_overrules_no_label_and_fails_no_holdout(engine):
    task = Driven.create(engine, NAMES, options={"none_threshold": 1, "pace": 0.05})
    task.label(task.images(30, seed=1, spread=0.3), truth(30), holdout=True)
    task.label(taught := task.images(3, seed=2, spread=0.3), lies(3))
    status = task.teach(task.images(40))
    assert (status["withheld"], task.labels_for(taught)) == (None, lies(3))
    assert task.labels_for(task.images(1, seed=3, spread=0.3)) == [None]


@pytest.mark.parametrize(("classes", "holdout"), [(3, 0), (3, 20), (8, 0)])
def test_a_stream_of_one_class_is_no_collapse_if_the_labels_say_so(engine, classes, holdout):
    task = Driven.create(engine, [f"part {n + 1}" for n in range(classes)], options={"pace": 0.05})
    kinds = Driven.create(engine, ["cat"])
    images = kinds.images(160, spread=0.03)
    rarest = min(task.version.vocabulary.ids, key=task.labels_for(images).count)
    task.label(images[:20], [rarest] * 20)
    if holdout:
        task.label(images[20:40], [rarest] * 20, holdout=True)
    assert task.teach(images[40:])["withheld"] is None
    assert set(task.labels_for(kinds.images(20, seed=1, spread=0.03))) == {rarest}


def test_labels_count_even_when_learning_fails(task, monkeypatch):
    monkeypatch.setattr(type(task.version.method), "learn", lambda *_: 1 / 0)
    task.label(images := task.images(3), lies(3))
    assert task.adapt()["withheld"]["reason"] == "failed"
    assert task.labels_for(images) == lies(3)


def test_the_oldest_of_many_labels_are_obeyed(task):
    images, labels = task.images(5000), lies(200) + truth(5000)[200:]
    task.label(images, labels)
    task.adapt()
    assert task.labels_for(images[:200]) == labels[:200]


def test_class_embeddings_answer_as_the_version_does(engine):
    task = Driven.create(engine, ["part 1", "part 2", "part 3"], options={"pace": 0.05})
    things, codes = Driven.create(engine, NAMES), task.version.vocabulary.ids
    task.label(things.images(12, spread=0.03), codes * 4)
    task.teach(things.images(60, seed=1, spread=0.03))
    task.do(jobs.TakeSnapshot, "s")
    file = tensor_files.load(engine.records.snapshot(task.id, "s"), torch.device("cpu"))

    fresh = things.images(60, seed=2, spread=0.03)
    rows = tensor_files.from_rows((image.features["model"] for image in fresh), torch.float32, 512)
    guesses = [codes[c] for c in F.linear(rows, file["class_embeddings"]).argmax(1).tolist()]
    assert guesses == task.labels_for(fresh) == codes * 20


def test_images_like_the_examples_fit_whatever_the_names(engine):
    task = Driven.create(engine, ["D0", "D1", "D2"], options={"none_threshold": 0.5})
    things = Driven.create(engine, ["animal", "vehicle", "food"])
    task.label(things.images(12, spread=0.03), ["D0", "D1", "D2"] * 4)
    task.adapt()
    labels = task.labels_for(things.images(30, seed=1, spread=0.03))
    assert labels.count(None) < 15 and set(labels[::3]) <= {"D0", None}


def test_a_few_labels_suffice_for_codes_that_zero_shot_is_sure_about(engine):
    task = Driven.create(engine, ["D0", "D1", "D2"])
    things = Driven.create(engine, ["animal", "vehicle", "food"])
    task.label(things.images(12, spread=0.03), ["D0", "D1", "D2"] * 4)
    task.adapt()
    assert task.labels_for(things.images(90, seed=1, spread=0.03)) == ["D0", "D1", "D2"] * 30


def test_a_renamed_class_sets_its_labels_aside_until_it_is_merged(task):
    task.label(images := task.images(3), lies(3))
    task.do(jobs.ChangeTask, [{"id": name, "name": name} for name in ("cat", "missile", "coffee")])
    assert "1 label belongs" in advice(task)["labels_set_aside"]
    task.do(jobs.ChangeTask, merge={"rocket": "missile"})
    assert task.adapt()["examples"] == 3 and "labels_set_aside" not in advice(task)
    assert task.labels_for(images) == ["missile", "coffee", "cat"]


@pytest.mark.parametrize(
    ("merge", "classes"),
    [
        ({"rocket": "cat"}, ["cat", "coffee"]),
        ({"rocket": "missile"}, ["cat", "missile", "coffee"]),
        ({"cat": "thing", "rocket": "thing"}, ["thing", "coffee"]),
        ({"cat": "rocket", "rocket": "cat"}, ["rocket", "cat", "coffee"]),
    ],
)
def test_merging_moves_labels(task, merge, classes):
    task.label(images := task.images(3), truth(3))
    task.adapt()
    task.do(jobs.ChangeTask, merge=merge)
    assert task.version.vocabulary.ids == task.version.vocabulary.names == classes
    assert task.labels_for(images) == [merge.get(name, name) for name in NAMES]
    assert task.engine.records.labels(task.id)[images[1].id] == Label(merge["rocket"])


def test_swapping_two_ids_keeps_nothing_stale(engine):
    def classes(*ids):
        return [{"id": i, "name": name} for i, name in zip(ids, NAMES, strict=True)]

    task = Driven.create(engine, classes("a", "b", "c"), options={"pace": 0.05})
    task.label(images := task.images(9), ["a", "b", "c"] * 3)
    task.adapt()
    task.do(jobs.ChangeTask, classes("b", "a", "c"))
    assert task.labels_for(images) == ["a", "b", "c"] * 3
    task.adapt()
    assert task.version.state.progress == task.record.progress
    assert task.labels_for(images) == ["a", "b", "c"] * 3


@pytest.mark.parametrize("how", ["forgotten", "held out"])
def test_a_prompt_goes_with_the_last_example(engine, how):
    task = Driven.create(engine, NAMES, method="coop", options={"steps": 3})
    probes = task.images(3, seed=1)
    plain = task.classify(probes, learn=False)
    task.label(images := task.images(1), lies(1))
    task.adapt()
    assert task.classify(probes, learn=False) != plain
    if how == "forgotten":
        task.do(jobs.ForgetImage, images[0].id)
    else:
        task.label(images, truth(1), holdout=True)
    assert task.adapt()["waiting_for"] == "examples"
    assert task.classify(probes, learn=False) == plain


def test_forgetting_drops_only_that_images_pixels(task):
    broker, keys = task.engine.broker, [jobs.pixel_key(task.id, i) for i in ("0", "0a")]
    broker.keep_pixels(dict.fromkeys(keys, b"x"), 100)
    with pytest.raises(ServiceError, match="no image '0'"):
        task.do(jobs.ForgetImage, "0")
    assert list(broker.pixels(keys)) == keys[1:]


@pytest.mark.parametrize(
    ("names", "codes"),
    [
        (["猫", "火箭"], {"unreadable_names"}),
        (["кошка", "dog"], {"unreadable_names"}),
        (["helmet", "no_helmet"], {"negated_name"}),
        (["Mask", "WithoutMask"], {"negated_name"}),
        (["smoker", "non-smoker"], {"negated_name"}),
        (["QX-17", "ZB-42"], {"weak_names"}),
        (["type A", "type B", "type C"], {"weak_names"}),
        (["ox", "cat", "red cat"], set()),
        (["crème brûlée", "notebook", "piano", "7"], set()),
    ],
)
def test_names_that_will_be_misread_get_advice(engine, names, codes):
    given = advice(Driven.create(engine, names, method="zero_shot"))
    assert given.keys() == {*codes, "measure_accuracy"}
