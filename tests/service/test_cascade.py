"""The cascade with real encoders, through every way in. Only its warm-up is shortened."""

import base64
import csv
import json
import re
import sys

import pytest

import clipshift
from clipshift.adapters.core import deferral
from clipshift.service.cli.main import main
from tests.support.photos import CLASSES, noise, stream
from tests.support.servers import error_of, serving

CASCADE = {"cascade": True, "pace": 1e-9}  # the prompt's steps have no part in the answers
ONLY_THE_MODEL_KNOWS = ("zero_shot", "cosine", "fit")
WARM_UP = 48


@pytest.fixture(scope="module", autouse=True)
def short_warm_up():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deferral, "WARM_UP", WARM_UP)
        patch.setattr(deferral, "SETTLING", 8)
        yield


@pytest.fixture(scope="module")
def photos():
    return stream(64)


@pytest.fixture(scope="module")
def probes():
    return stream(10, start=1000)


@pytest.fixture(scope="module")
def warm(client, photos):
    """The snapshot of a task that has learned its stream."""
    task = client.new_task(options=CASCADE)
    assert client.task(task)["cascade"] == {"deferred": None, "agreement": None}
    assert "cascade_idle" in [advice["code"] for advice in client.task(task)["advice"]]
    assert who(client.classify(task, photos)["results"]) == {"model"}
    assert client.adapt(task)["cascade"]["deferred"] == 1
    return client.snapshot(task, "warm")


def restored(client, snapshot):
    task = client.new_task(method="zero_shot")
    client.ok("PUT", f"/tasks/{task}/snapshots/warm", content=snapshot)
    client.ok("POST", f"/tasks/{task}/snapshots/warm/restore")
    client.adapt(task)
    return task


@pytest.fixture
def task(client, warm):
    return restored(client, warm)


def who(results):
    return {result["answered_by"] for result in results}


def ask(client, task, images, **fields):
    return client.classify(task, images, **{"adapt": "off"} | fields)["results"]


def skipped(client, task, images):
    """A file that the companion has just answered alone, and its result."""
    results = ask(client, task, images, adapt="background")
    return next(p for p in zip(images, results, strict=True) if p[1]["answered_by"] == "companion")


def encoded_by_towers(client):
    return float(
        re.search(r"^clipshift_batch_size_sum (\S+)", client.get("/metrics").text, re.M)[1]
    )


def test_the_companion_answers_what_it_knows_and_spares_the_model(client, task, probes):
    before = encoded_by_towers(client)
    results = ask(client, task, [*probes, noise(0)], adapt="background", explain=True)
    alone = [result for result in results if result["answered_by"] == "companion"]
    deferred = len(results) - len(alone)
    assert len(alone) >= 7
    assert encoded_by_towers(client) - before == len(results) + deferred
    for result in alone:
        assert result["label"] == CLASSES[result["index"] % 5] == result["top"][0]["label"]
        assert [result[field] for field in (*ONLY_THE_MODEL_KNOWS, "explain")] == [None] * 4
    assert results[-1]["answered_by"] == "model"
    assert None not in results[-1].values()

    status, stats = client.adapt(task), client.ok("GET", f"/tasks/{task}/stats")
    assert status["cascade"]["deferred"] == round(deferred / 11, 4)
    assert status["cascade"]["agreement"] > 0.9
    assert status["images_seen"] == stats["answers"] == 11
    assert stats["by_companion"] == len(alone)
    assert sum(stats["zero_shot_per_class"].values()) == deferred
    metrics = client.get("/metrics").text
    for name, value in status["cascade"].items():
        assert f'clipshift_task_cascade_{name}{{task="{task}"}} {value}' in metrics
    assert 'clipshift_cascade_answers_total{answered_by="companion"}' in metrics


def test_every_way_in_gives_the_same_answers(client, task, warm, probes, tmp_path, loaded):
    def said(results):
        return [
            (r["answered_by"], r["label"], pytest.approx(r["score"], abs=0.01)) for r in results
        ]

    images = [*probes[:4], noise(0)]
    expected = said(results := ask(client, task, images))
    assert who(results) == {"companion", "model"}
    assert said(ask(client, task, [image])[0] for image in images[::-1]) == expected[::-1]
    plain = client.new_task()
    client.ok("PUT", f"/tasks/{plain}/snapshots/pinned", content=warm)
    assert said(ask(client, plain, images, snapshot="pinned", adapt="background")) == expected
    assert client.adapt(plain)["buffer"]["size"] == 5  # it has no cascade, and learns from all
    (file := tmp_path / "warm.safetensors").write_bytes(warm)
    with clipshift.local() as shift:
        for classifier in (clipshift.load(file), shift.create_task_from_snapshot("t", file)):
            found = classifier.classify(images)
            assert [(r.answered_by, r.label, r.score) for r in found] == expected


def test_the_command_writes_who_answered(warm, probes, tmp_path, loaded, monkeypatch, capsys):
    (folder := tmp_path / "photos").mkdir()
    for number, image in enumerate([*probes[:3], noise(0)]):
        (folder / f"{number}.jpg").write_bytes(image)
    (file := tmp_path / "warm.safetensors").write_bytes(warm)
    monkeypatch.setenv("CLIPSHIFT_CACHE_DIR", str(tmp_path / "cache"))
    for output in (table := tmp_path / "out.csv", lines := tmp_path / "out.jsonl"):
        arguments = ["classify", folder, "--snapshot", file, "--output", output]
        monkeypatch.setattr(sys, "argv", ["clipshift", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        assert not stopped.value.code
    assert "The companion answered" in capsys.readouterr().err
    for rows, field in (
        (list(csv.DictReader(table.read_text().splitlines())), "zero_shot_label"),
        (list(map(json.loads, lines.read_text().splitlines())), "zero_shot"),
    ):
        assert who(rows) == {"companion", "model"}
        assert all(bool(row[field]) == (row["answered_by"] == "model") for row in rows)


def test_feedback_on_a_skipped_image_gives_it_and_its_copies_the_label(client, task, probes):
    image, result = skipped(client, task, probes)
    rows = client.ok("GET", f"/tasks/{task}/images", params={"changed": False})["images"]
    (row,) = (row for row in rows if row["image_id"] == result["image_id"])
    assert (row["label"], row["zero_shot"], row["held"]) == (result["label"], None, True)
    for label in (CLASSES[CLASSES.index(result["label"]) - 1], None):
        feedback = {"image_id": result["image_id"], "label": label}
        client.ok("POST", f"/tasks/{task}/feedback", json=feedback)
        assert client.adapt(task)["cascade"]["agreement"]
        answers = ask(client, task, [image, image + b"another id"])
        assert [answer["label"] for answer in answers] == [label, label]
        assert answers[0]["answered_by"] == "model"


def test_without_its_pixels_a_skipped_image_is_not_offered(backbone, warm, probes, tmp_path):
    with serving([backbone], data_dir=tmp_path, pixel_cache_mb=0) as client:
        task = restored(client, warm)
        _, result = skipped(client, task, [noise(0), *probes[:3], noise(1)])
        feedback = {"image_id": result["image_id"], "label": "cat"}
        response = client.post(f"/tasks/{task}/feedback", json=feedback)
        assert error_of(response)[1] == "image_gone"
        assert "/examples" in response.text
        rows = client.ok("GET", f"/tasks/{task}/images")["images"]
        assert not next(row for row in rows if row["image_id"] == result["image_id"])["held"]
        # The deferred images that are left are no fair sample.
        drawn = client.ok("GET", f"/tasks/{task}/suggestions", params={"purpose": "measure"})
        assert drawn["suggestions"] == []


def test_the_holdout_is_drawn_from_all_answers_and_measures_what_was_said(client, task, probes):
    images = [*probes, noise(0)]
    sent = {result["image_id"] for result in ask(client, task, images, adapt="background")}
    query = {"purpose": "measure", "n": 50}
    drawn = client.ok("GET", f"/tasks/{task}/suggestions", params=query)["suggestions"]
    assert {row["image_id"] for row in drawn} == sent
    labels = [{"image_id": r["image_id"], "label": r["label"], "holdout": True} for r in drawn]
    client.ok("POST", f"/tasks/{task}/feedback", json=labels)
    client.adapt(task)

    results, report = ask(client, task, images), client.ok("GET", f"/tasks/{task}/report")
    assert who(results) == {"companion", "model"}
    assert report["images"] == 11
    assert report["zero_shot_accuracy"]["value"] > 0.5
    scores = sorted({result["score"] for result in results}, reverse=True)
    assert [point["threshold"] for point in report["curve"]] == pytest.approx(scores, abs=1e-3)


def test_asked_about_other_classes_it_defers(client, task, probes):
    image, result = skipped(client, task, probes)
    others = [label for label in CLASSES if label != result["label"]]
    for labels, alone in (([result["label"], others[0]], 1), (others[:2], 0)):
        before = client.ok("GET", f"/tasks/{task}/stats")["by_companion"]
        body = {
            "inputs": base64.b64encode(image).decode(),
            "parameters": {"candidate_labels": labels},
        }
        ranked = client.ok("POST", f"/tasks/{task}/hf", json=body)
        assert {candidate["label"] for candidate in ranked} == set(labels)
        assert client.ok("GET", f"/tasks/{task}/stats")["by_companion"] - before == alone


def test_the_option_goes_off_and_on_at_once_even_when_frozen(client, task, probes):
    def patch(**options):
        return client.patch(f"/tasks/{task}", json={"options": options, "frozen": True})

    assert "cascade" not in patch(cascade=False).json()
    (plain,) = ask(client, task, probes[:1])
    assert "answered_by" not in plain
    assert None not in plain.values()
    assert patch(cascade=True).json()["cascade"]["agreement"] > 0.9
    assert "companion" in who(ask(client, task, probes))
    refused = patch(companion=False)
    assert error_of(refused) == (422, "invalid_request")
    assert "needs the companion" in refused.text
    assert "buffer_size" in patch(buffer_size=16).json()["error"]["message"]
    # Under this threshold the full model rejects everything, so the companion can vouch for none.
    assert patch(none_threshold=1).json()["cascade"]["agreement"] is None
    assert {result["label"] for result in ask(client, task, probes)} == {None}


def test_adapt_before_answers_with_either_encoder(client, task, probes):
    results = ask(client, task, [*probes, noise(0)], adapt="before")
    assert who(results) == {"companion", "model"}
    assert client.task(task)["images_seen"] == 11
    assert results == ask(client, task, [*probes, noise(0)])


def test_a_task_of_one_class_says_no_through_the_model_alone(client, photos, probes):
    task = client.new_task(["cat"], options=CASCADE)
    client.teach(task, photos)
    results = ask(client, task, probes)
    assert [result["label"] for result in results] == ["cat", None, None, None, None] * 2
    assert who(result for result in results if not result["label"]) == {"model"}
    assert any(r["answered_by"] == "companion" and 0.5 < r["score"] <= 1 for r in results)
