"""From meaningless names to a measured accuracy, through the Python API, over HTTP and locally."""

import io
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

import clipshift
from tests.support.servers import serving
from tests.support.stand_ins import CODES, code_of, picture, standing_in, write_pictures


@pytest.fixture(scope="module", params=["connect", "local"])
def shift(request):
    with standing_in() as backbone:
        if request.param == "local":
            with clipshift.local() as shift:
                yield shift
        else:
            with serving([backbone], data_dir=None) as http, clipshift.connect(http.url) as shift:
                yield shift


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"), range(90))


@pytest.fixture
def task(shift):
    task = shift.create_task(classes=CODES)
    yield task
    task.delete()


def truth(images):
    return {image.image_id: code_of(int(Path(image.filename).stem)) for image in images}


def advised(task):
    return [advice["code"] for advice in task.adapt()["advice"]]


def refusal(call, *arguments, **fields):
    with pytest.raises(clipshift.Error) as raised:
        call(*arguments, **fields)
    return raised.value.code


def test_the_advice_leads_from_codes_to_a_proven_classifier(task, files):
    assert "send_images" in advised(task) and not task.report()["enough"]
    assert task.suggestions() == task.suggestions(purpose="recheck") == []
    task.classify(files)
    taught = {}
    while "label_suggestions" in advised(task):
        task.feedback(labels := truth(task.suggestions(4)))
        taught |= labels
    assert len(taught) == 12 and "measure_accuracy" in advised(task)

    task.feedback(truth(task.suggestions(20, "measure")), holdout=True)
    assert "measure_more" in advised(task)
    assert "too few" in task.report()["notes"][0]
    task.feedback(truth(task.suggestions(40, "measure")), holdout=True)
    report = task.report()
    assert not advised(task) and report["enough"] and task.status()["examples"] == 12
    assert (report["images"], report["accuracy"]["value"]) == (60, 1)
    assert report["zero_shot_accuracy"]["high"] < report["accuracy"]["low"] < 0.95
    assert [row["share"] for row in report["acceptance"]] == [1, None]
    assert {(c["label"], c["answer"]) for c in report["confusions"]} == {(c, c) for c in CODES}

    slip, right = next(iter(taught.items()))
    task.feedback(slip, wrong := next(code for code in CODES if code != right))
    task.adapt()
    first, second = task.suggestions(2, "recheck")
    assert (first.image_id, first.label, first.example.label) == (slip, right, wrong)
    assert second.label == second.example.label


def test_the_list_and_the_counts_show_the_answers_that_were_given(task, files):
    given = task.classify(files[:10]) + task.classify(files[10:20], adapt="before")
    given += task.classify(files[:1])
    task.classify(files[20:25], adapt="off")
    listed, last = task.images(), {result.image_id: result for result in given}
    assert [image.filename for image in listed] == [f.name for f in (files[0], *files[19:0:-1])]
    assert all(image.answered.score == last[image.image_id].score for image in listed)

    stats = task.stats()
    assert Counter(stats["per_class"]) == Counter(r.label for r in given if r.label)
    assert stats["none"] == sum(result.label is None for result in given)
    assert stats["changed"] == sum(result.label != result.zero_shot.label for result in given)
    assert stats["answers"] == sum(stats["confidence"]) == 21

    task.feedback(truth(listed[:6]))
    task.feedback(truth(listed[6:8]), holdout=True)
    task.adapt()
    now = task.images()
    assert [i.label for i in now] == [
        r.label for r in task.classify([files[0], *files[19:0:-1]], adapt="off")
    ]
    assert task.images(labelled=True) == now[:8] and task.images(holdout=True) == now[6:8]
    for code in CODES:
        wanted = [image for image in now if image.label == code and not image.example]
        assert task.images(2, label=code, labelled=False) == wanted[:2]
    assert len(task.images(doubtful=True) + task.images(doubtful=False)) == 20


def test_a_list_of_labels_is_kept_whole_or_not_at_all(task, files):
    labels = truth(task.classify(files[:3]))
    assert refusal(task.feedback, labels | {"0" * 32: "A7"}) == "image_gone"
    assert refusal(task.feedback, labels | {min(labels): "Z0"}) == "invalid_request"
    assert refusal(task.feedback, min(labels)) == "invalid_request"
    assert task.examples() == task.feedback({}) == []
    task.feedback(labels, holdout=True)
    assert all(example.holdout for example in task.feedback(dict.fromkeys(labels)))


def test_a_label_that_is_taken_back_leaves_its_image(task, files):
    (example,) = task.add_examples(files[0], "B2")
    assert task.adapt()["examples"] == 1 and task.images()[0].label == "B2"
    assert task.remove_example(example.image_id).label == "B2"
    status, (image,) = task.adapt(), task.images()
    assert (status["examples"], status["buffer"]["size"]) == (0, 1)
    assert (image.example, image.filename, image.thumbnail) == (None, "0.png", True)
    assert refusal(task.remove_example, example.image_id) == "label_not_found"


def test_a_frozen_task_lists_its_answers_and_holds_nothing(task, files):
    task.change(frozen=True)
    (result,) = task.classify(files[0])
    (image,) = task.images()
    assert (image.label, image.held, task.stats()["answers"]) == (result.label, False, 1)
    assert Image.open(io.BytesIO(task.thumbnail(image.image_id))).format == "JPEG"
    assert refusal(task.feedback, image.image_id, "A7") == "image_gone"
    assert task.suggestions() == task.suggestions(purpose="measure") == []
    task.forget(image.image_id)
    assert task.images() == []


def test_a_merge_carries_the_counts_along(task, files):
    task.classify(files[:12])
    before = task.stats()["zero_shot_per_class"]
    task.change(merge={"A7": "B2", "C9": "D4"})
    after = {"B2": before["A7"] + before["B2"], "D4": before["C9"]}
    assert task.stats()["zero_shot_per_class"] == after
    assert {image.answered.label for image in task.images()} <= {"B2", "D4", None}


def test_a_task_is_made_from_a_snapshot(shift, task, files, tmp_path):
    task.classify(files[:30])
    task.add_examples(files[:6], map(code_of, range(6)))
    task.save(file := tmp_path / "task.safetensors")
    copy = shift.create_task_from_snapshot(f"{task.id}-copy", file)
    assert copy.classify(files[30:40], adapt="off") == task.classify(files[30:40], adapt="off")
    assert [snapshot["name"] for snapshot in copy.snapshots()] == ["imported"]
    assert len(copy.images()) == 30 and len(copy.suggestions(200, "measure")) == 24

    assert refusal(shift.create_task_from_snapshot, task.id, file) == "task_exists"
    for damaged in (file.read_bytes()[:-9], picture(0)):
        file.write_bytes(damaged)
        assert refusal(shift.create_task_from_snapshot, "damaged", file) == "invalid_snapshot"
    assert "damaged" not in [known["id"] for known in shift.tasks()]


def test_bad_arguments_are_refused(task):
    assert refusal(task.suggestions, 0) == refusal(task.suggestions, 5, "x") == "invalid_request"
    assert refusal(task.images, 0) == refusal(task.images, doubtful="x") == "invalid_request"
    assert refusal(task.thumbnail, "0" * 32) == "image_not_found"
