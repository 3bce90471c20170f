"""The Python API, which is the same for a server and for an engine in this process."""

import io
import pickle
import uuid

import numpy as np
import pytest
from PIL import Image

import clipshift
from clipshift import _images
from clipshift.service import limits
from tests.support.photos import CLASSES, encoded, jpeg, noise, photo, stream


@pytest.fixture
def task(shift):
    return shift.create_task(uuid.uuid4().hex, CLASSES, options={"pace": 0.05})


def scores(results):
    return [pytest.approx({top.label: top.score for top in r.top}, abs=2e-3) for r in results]


def test_an_image_gets_one_answer_in_every_form(task, tmp_path):
    cat = photo("cat")
    (path := tmp_path / "cat.png").write_bytes(file := encoded(cat, "PNG"))
    sideways = Image.Exif()
    sideways[0x0112] = 6
    turned = Image.open(io.BytesIO(encoded(cat.rotate(90, expand=True), "PNG", exif=sideways)))
    (written := io.BytesIO()).write(file)
    forms = [path, str(path), file, written, cat, np.asarray(cat), turned]
    first, *others = results = task.classify(forms, adapt="off")

    assert (first.label, first.filename, first.error) == ("cat", "cat.png", None)
    assert (first.top[0].label, first.top[0].score) == ("cat", first.score)
    assert len(first.image_id) == 32 and results[2].image_id == first.image_id
    assert scores([first] * len(others)) == [{t.label: t.score for t in r.top} for r in others]


def test_one_image_a_stack_a_generator_and_none_all_give_lists(task, monkeypatch):
    monkeypatch.setattr(_images, "BATCH", 2)
    small = np.asarray(photo("cat").resize((96, 64)))
    assert [r.label for r in task.classify(jpeg("rocket"))] == ["rocket"]
    assert len(task.classify(small)) == 1 and len(task.classify(np.stack([small] * 3))) == 3
    assert [r.label for r in task.classify(jpeg(name) for name in CLASSES)] == CLASSES
    assert task.classify([]) == []


def test_a_bad_image_fails_alone(task, tmp_path):
    cut = Image.open(io.BytesIO(jpeg("cat")[:3000]))
    images = [b"junk", tmp_path / "gone.jpg", jpeg("cat"), cut, b"", "https://example.invalid/a"]
    results = task.classify(images)
    codes = [result.error and result.error.code for result in results]
    assert codes == ["invalid_image"] * 2 + [None, "truncated_image"] + ["invalid_image"] * 2
    assert (results[1].filename, results[2].label) == ("gone.jpg", "cat")
    added = task.add_examples(images[:3], ["rocket", "coffee", "cat"])
    assert [example.label for example in added] == [None, None, "cat"]
    assert [example.label for example in task.examples()] == ["cat"]


def test_adapting_before_learns_from_all_the_batches_first(task, monkeypatch):
    monkeypatch.setattr(_images, "BATCH", 4)
    results = task.classify(stream(10), adapt="before")
    assert task.status()["buffer"]["size"] == 10
    assert scores(results) == [
        {t.label: t.score for t in r.top} for r in task.classify(stream(10), adapt="off")
    ]


def test_labels_from_giving_to_forgetting(task):
    (seen,) = task.classify(jpeg("cat"))
    task.feedback(seen.image_id, "rocket")
    task.add_examples([noise(1), noise(2)], None)
    task.add_examples(jpeg("coffee"), "coffee", holdout=True)
    assert task.add_examples(jpeg("coffee"), "coffee")[0].holdout
    status = task.adapt()
    assert (status["examples"], status["holdout"]["images"]) == (3, 1)
    assert [r.label for r in task.classify([jpeg("cat"), noise(1)])] == ["rocket", None]

    (note,) = [a for a in task.change(CLASSES[:2])["advice"] if a["code"] == "labels_set_aside"]
    assert "merge" in note["message"]
    assert [e.image_id for e in task.examples() if e.set_aside] == [seen.image_id]
    assert task.forget(seen.image_id) == [] and len(task.examples()) == 3


def test_a_task_from_making_to_deleting(shift, task):
    assert shift.task(task.id).status()["method"] == "auto"
    assert task.id in [summary["id"] for summary in shift.tasks()]
    changed = task.change(template="a picture of a {}.", merge={"cat": "kitten"}, frozen=True)
    assert (changed["template"], changed["frozen"]) == ("a picture of a {}.", True)
    assert task.classify(jpeg("cat"))[0].label == "kitten"
    assert task.reset()["version"] == changed["version"] + 1
    task.delete()
    with pytest.raises(clipshift.NotFound) as refusal:
        shift.task(task.id)
    assert pickle.loads(pickle.dumps(refusal.value)).code == "task_not_found"


def test_snapshots_from_taking_to_deleting(shift, task, tmp_path):
    task.add_examples(jpeg("cat"), "rocket")
    assert task.take_snapshot("v1")["name"] == "v1"
    task.download_snapshot("v1", file := tmp_path / "v1.safetensors")
    other = shift.create_task(classes=["a", "b"])
    other.import_snapshot("in", file)
    assert other.classify(jpeg("cat"), snapshot="in")[0].label == "rocket"
    backup = other.restore("in")["backup"]
    assert other.classify(jpeg("cat"))[0].label == "rocket"
    assert [c["id"] for c in other.restore(backup)["classes"]] == ["a", "b"]
    task.delete_snapshot("v1")
    assert task.snapshots() == []


def test_scores_among_some_classes_are_not_made_of_rounded_ones(shift):
    task, labels = shift.create_task(classes=CLASSES, method="zero_shot"), ["rocket", "astronaut"]
    alone = shift.rank(jpeg("coffee"), labels, template="a photo of a {}.")
    assert task.rank(jpeg("coffee"), labels) == [
        clipshift.Candidate(c.label, pytest.approx(c.score, abs=1e-4)) for c in alone
    ]


@pytest.mark.parametrize("method", ["auto", "zero_shot"])
def test_one_class_is_a_question_of_yes_or_no(shift, method):
    task = shift.create_task(classes=["cat"], method=method)
    cat, *others = task.classify([jpeg(name) for name in CLASSES], adapt="before")
    assert cat.label == "cat" and 0.5 < cat.score < 1
    assert all(r.label is None and r.score < 0.5 and r.zero_shot.score < 0.5 for r in others)


def test_the_probes_answer(shift):
    assert (shift.health()["status"], shift.ready()["workers"]) == ("ok", 1)
    assert "clipshift_workers 1" in shift.metrics()


MISTAKES = {
    "Give paths, bytes": lambda task: task.classify([jpeg("cat"), None]),
    "array of float64": lambda task: task.classify(np.zeros((8, 8, 3))),
    r"array of uint8 \[3, 8, 8\]": lambda task: task.classify([np.zeros((3, 8, 8), "uint8")]),
    "opened as text": lambda task: task.classify(io.StringIO("a\nb")),
    "is a folder": lambda task: task.classify("."),
    "adapt": lambda task: task.classify(jpeg("cat"), adapt="later"),
    "2 images and 1 labels": lambda task: task.add_examples([noise(1), noise(2)], ["cat"]),
    "the id 'typo'": lambda task: task.add_examples(stream(3), ["cat", "cat", "typo"]),
    "the id 0": lambda task: task.add_examples(stream(1), [0]),
    "no class or label": lambda task: task.change(merge={"typo": "cat"}),
    "exactly one {}": lambda task: task.change(template="gapless"),
    "Give only text": lambda task: task.change([object()]),
    "classes": lambda task: task.change("cat, dog"),
    "is not the name": lambda task: task.restore("../other"),
    "there is no folder": lambda task: task.save("/no/such/folder/a.safetensors"),
    "No such file": lambda task: task.import_snapshot("in", "/no/such/file"),
}


@pytest.mark.parametrize("advice", MISTAKES)
def test_bad_input_says_what_to_do_and_changes_nothing(task, advice, monkeypatch):
    monkeypatch.setattr(_images, "BATCH", 2)
    before = task.status()
    with pytest.raises(clipshift.InvalidInput, match=advice) as refusal:
        MISTAKES[advice](task)
    assert refusal.value.code == "invalid_request"
    assert (task.status(), task.examples(), task.snapshots()) == (before, [], [])


def test_too_many_labels_are_refused_before_any_is_stored(task, monkeypatch):
    monkeypatch.setattr(_images, "BATCH", 2)
    monkeypatch.setattr(limits, "LABELS", 3)
    with pytest.raises(clipshift.Conflict, match="at most 3"):
        task.add_examples([noise(seed) for seed in range(4)], "cat")
    assert task.examples() == []
