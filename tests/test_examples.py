import runpy
import sys

import pytest

from tests.support.photos import jpeg, stream
from tests.support.servers import ROOT


def test_plain_open_clip_reproduces_a_prompt_methods_answers(client, tmp_path, monkeypatch, capsys):
    # Close classes, so that scores are far from 1 and a wrong scale or activation would show.
    classes = [{"id": "a", "name": "kitten"}, "tabby", "espresso", "latte"]
    task = client.new_task(classes, method="upl", options={"pace": 3})
    client.teach(task, stream(8))
    (snapshot := tmp_path / "s.safetensors").write_bytes(client.snapshot(task, "s"))
    images = {tmp_path / f"{name}.jpg": jpeg(name) for name in ("cat", "coffee")}
    for path, data in images.items():
        path.write_bytes(data)
    served = client.classify(task, images.values(), adapt="off")["results"]
    assert any(abs(answer["score"] - answer["zero_shot"]["score"]) > 0.02 for answer in served)

    monkeypatch.setattr(sys, "argv", ["example", str(snapshot), *map(str, images)])
    runpy.run_path(str(ROOT / "examples/open_clip_snapshot.py"), run_name="__main__")

    printed = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [(label, float(score)) for _, label, score in printed] == [
        (answer["label"], pytest.approx(answer["score"], abs=0.01)) for answer in served
    ]
