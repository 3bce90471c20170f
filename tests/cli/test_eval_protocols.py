"""`eval` offline and on unseen pairs, and `describe`."""

import json

import pytest
from typer.testing import CliRunner

from clipshift.service.cli.common import InputError
from clipshift.service.cli.main import app
from clipshift.service.worker import models
from tests.support.photos import jpeg

PHOTOS = {"brown cat": "cat", "brown coffee": "coffee", "white rocket": "rocket"}


@pytest.fixture
def run(backbone, tmp_path, monkeypatch):
    """A command's output. It runs beside the folders test/, train/ and pool/."""
    monkeypatch.setattr(models, "shared_backbone", lambda *_: backbone)
    monkeypatch.setenv("CLIPSHIFT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    for label, name in PHOTOS.items():
        for seed, folder in enumerate((f"test/{label}", f"train/{label}", "pool")):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / f"{name}.jpg").write_bytes(jpeg(name, seed))

    def run(line, *more):
        return CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False).stdout

    return run


def test_offline_answers_do_not_depend_on_the_order(run, tmp_path):
    def answers(seed):
        line = "eval test --adapt-on pool --method upl --batch-size 1 --json --predictions p.csv"
        assert json.loads(run(f"{line} --seed {seed}"))["adapted_on"] == 3
        return (tmp_path / "p.csv").read_text().splitlines()

    first, second = answers(0), answers(1)
    assert first != second and sorted(first) == sorted(second)


def test_unseen_pairs_get_their_four_figures(run, tmp_path):
    spec = {"states": ["brown", "white"], "objects": ["cat", "coffee", "rocket"]}
    (tmp_path / "task.json").write_text(json.dumps(spec | {"classes": list(PHOTOS)}))
    line = "eval test --classes task.json --examples train --method plid --option steps=2 --json"
    figures = json.loads(run(line, "--unseen", "Brown_Cat"))["methods"]["plid"]
    assert (figures["accuracy"], figures["seen"], figures["unseen"]) == (100, 100, 100)
    assert {"harmonic_mean", "auc"} <= figures.keys()


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("eval test --recipe paper", "--adapt-on"),
        ("eval test --unseen cat", "--examples"),
        ("eval test --examples train --unseen dog", "'dog'"),
        ("eval test --adapt-on pool --method zero_shot --recipe paper", "'recipe'"),
    ],
)
def test_protocols_that_make_no_sense_are_refused(run, line, hint):
    with pytest.raises(InputError, match=hint):
        run(line)


def test_describe_adds_to_what_the_user_wrote_and_overwrites_nothing(run, tmp_path):
    classes = [{"id": "c", "name": "tabby cat", "descriptions": ["my own words."]}]
    (tmp_path / "task.json").write_text(json.dumps({"classes": classes, "template": "a {}."}))
    run("describe --classes task.json --count 2")
    spec = json.loads((tmp_path / "described.json").read_text())
    own, written = spec["classes"][0]["descriptions"]
    assert (spec["template"], spec["classes"][0]["id"], own) == ("a {}.", "c", "my own words.")
    assert written.startswith("a photo of a tabby cat shows ") and len(written.split()) >= 10
    with pytest.raises(InputError, match="--overwrite"):
        run("describe --classes task.json")
