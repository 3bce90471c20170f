"""`eval` on a stream."""

import csv
import json
from collections import Counter
from itertools import groupby
from pathlib import Path

import pytest
from PIL import Image

from clipshift.service.cli.evaluation.dataset import Sample, arrange
from clipshift.service.cli.evaluation.report import calibration_error
from clipshift.service.worker import models
from tests.support.photos import CLASSES, stream

SAMPLES = [Sample(Path(), f"{c}/{n}", str(c)) for c in range(10) for n in range(40)]


@pytest.fixture
def evaluate(clipshift, backbone, monkeypatch):
    monkeypatch.setattr(models, "shared_backbone", lambda *_: backbone)
    return lambda *arguments: clipshift("eval", *arguments)


@pytest.fixture
def names(tmp_path):
    """Of ten photos under photos/, a folder per class."""
    names = [f"{CLASSES[n % len(CLASSES)]}/{n}.jpg" for n in range(10)]
    for name, file in zip(names, stream(10), strict=True):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name).write_bytes(file)
    return names


def test_it_gives_the_answers_that_a_server_gives(evaluate, client, names, tmp_path):
    (tmp_path / "order.txt").write_text("\r\n".join(names))
    options = ["--order", "order.txt", "--batch-size", 5, "--method", "swapprompt"]
    assert evaluate("photos", *options, "--predictions", "p.csv", "--plot", "p.png").code == 0
    with (tmp_path / "p.csv").open() as file:
        replayed = [row for row in csv.DictReader(file) if row["method"] == "swapprompt"]

    task, served = client.new_task(sorted(CLASSES), method="swapprompt"), []
    for start in (0, 5):
        served += client.classify(task, stream(5, start))["results"]
        client.adapt(task)
    assert [row["path"] for row in replayed] == names
    scores = [float(row["score"]) for row in replayed]
    assert scores == pytest.approx([result["score"] for result in served], abs=1e-3)
    assert scores != pytest.approx([result["zero_shot"]["score"] for result in served], abs=1e-3)
    assert Image.open(tmp_path / "p.png").format == "PNG"


def test_a_table_reads_like_its_folder_and_bad_files_are_skipped(evaluate, names, tmp_path):
    (tmp_path / "photos" / "cat" / "notes.txt").write_text("no image")
    rows = [f"photos/{name};{name.split('/')[0].upper()}" for name in [*names, "cat/gone.jpg"]]
    (tmp_path / "table.csv").write_text("\ufeffPath;Label\r\n" + "\r\n".join(rows))
    for source in ("photos", "table.csv"):
        ran = evaluate(source, "--method", "zero_shot", "--json")
        result = json.loads(ran.out)
        assert (result["images"], result["skipped"], result["classes"]) == (10, 1, 5)
        assert result["methods"]["zero_shot"]["accuracy"] >= 90
        assert "Skipped" in ran.err


def test_examples_are_not_scored(evaluate, names):
    ran = evaluate("photos", "--examples", "photos", "--shots", 1, "--json")
    result = json.loads(ran.out)
    assert (result["images"], result["examples_left_out"]) == (5, 5)
    assert "Left out 5 images" in ran.err
    assert "none is left to score" in evaluate("photos", "--examples", "photos").err


def test_the_orders():
    def labels(order, seed=0):
        return [sample.label for sample in arrange(SAMPLES, order, seed)]

    assert sorted(labels("shuffled")) == [sample.label for sample in SAMPLES]
    assert labels("shuffled") == labels("shuffled") != labels("shuffled", seed=1)
    assert len(list(groupby(labels("sorted")))) == 10
    assert list(Counter(labels("absent")).values()) == [40, 40, 40]
    assert sorted(Counter(labels("tail")).values())[::9] == [2, 40]


def test_calibration_error_is_the_gap_between_score_and_accuracy():
    assert calibration_error([0.9, 0.9, 0.5, 0.5], [True, False, True, False]) == pytest.approx(0.2)


def test_the_default_method_gains_on_a_real_stream(evaluate, data, tmp_path):
    trash = data / "trash"
    order = (trash / "streams" / "shuffled.txt").read_text().splitlines()[:640]
    (tmp_path / "order.txt").write_text("\n".join(order))
    ran = evaluate(
        trash / "test", "--classes", trash / "task.json", "--order", "order.txt", "--json"
    )
    assert json.loads(ran.out)["methods"]["auto"]["gain"] > 5
