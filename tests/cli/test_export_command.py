import json
import subprocess
import sys

import onnx
import pytest
from PIL import Image

import clipshift as api
from clipshift.service.jobs import Preprocessing
from clipshift.service.settings import Settings
from examples.onnx_classifier import classify, read
from tests.support.photos import CLASSES, encoded, jpeg, noise, photo, pixels, stream
from tests.support.servers import ROOT

SNAPSHOT = ROOT / "tests/fixtures/format-2/auto.safetensors"
CACHE = Settings().cache_dir
# Runs a script that can import only what the example says it needs.
ALONE = """import runpy, sys
sys.modules.update(dict.fromkeys(["clipshift", "torch", "onnx", "open_clip", "timm"]))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")"""


def test_the_example_gives_the_tasks_answers_from_the_file(
    clipshift, loaded, tmp_path, monkeypatch
):
    monkeypatch.setenv("CLIPSHIFT_CACHE_DIR", str(CACHE))  # the towers take long to trace
    files = [*stream(8, start=100), jpeg("cat"), noise(1)]
    paths = [tmp_path / f"{number}.img" for number in range(len(files))]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    with api.local() as shift:
        task = shift.create_task("t", CLASSES)
        task.classify(stream(20))
        task.add_examples([jpeg("cat"), noise(1)], ["rocket", None])
        task.save("t.safetensors")
        served = task.classify(paths, adapt="off")
    assert [result.label for result in served[-2:]] == ["rocket", None]

    (output := tmp_path / "t.onnx").write_bytes(b"\x08\x08\x12\tclipshift, an earlier file")
    ran = clipshift("export", "t.safetensors", "--output", output)
    assert ran.code == 0 and ran.out.startswith(f"Wrote {output} (4"), ran.err

    command = [sys.executable, "-c", ALONE, ROOT / "examples/onnx_classifier.py", output, *paths]
    printed = [row.split("\t") for row in subprocess.check_output(command, text=True).splitlines()]
    assert [(label or None, float(score)) for _, label, score in printed] == [
        (result.label, pytest.approx(result.score, abs=0.05)) for result in served
    ]
    onnx.checker.check_model(output)
    assert str(ROOT).encode() not in (written := output.read_bytes())
    assert written.startswith(b"\x08\x08\x12\tclipshift")
    assert json.dumps(CLASSES).encode() in written[-1000:]

    ran = clipshift("export", "t.safetensors", "--small")
    assert output.stat().st_size == len(written)
    output = tmp_path / "t.small.onnx"
    assert "It agrees with the task on" in ran.out and output.stat().st_size < 1e8
    # So small a head may well spread the false label to the other cats.
    answers = zip(classify(output, paths[:8]), served[:8], strict=True)
    assert all(label == r.label for (label, _), r in answers if r.label != "cat")


@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
@pytest.mark.parametrize("size", [(451, 300), (97, 130), (900, 201), (2700, 1400)])
def test_the_example_resizes_as_the_service_does(tmp_path, mode, size):
    exif = Image.Exif()
    exif[0x0112] = 6  # lying on its side
    (path := tmp_path / "a.jpg").write_bytes(file := encoded(photo("cat").resize(size), exif=exif))
    recipe = 224, 224, "bicubic", mode, 0
    assert (read(path, *recipe) == pixels(file, Preprocessing(*recipe))).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gone.safetensors"], "gone.safetensors: No such file"),
        (["notes.txt"], "not a usable clipshift snapshot"),
        (["cut.safetensors"], "not a usable clipshift snapshot"),
        (["a.safetensors", "--output", "no/a.onnx"], "there is no folder no"),
        (["a.safetensors", "--output", "./a.safetensors", "--overwrite"], "the snapshot itself"),
        (["a.safetensors", "--output", "notes.txt"], "not an earlier output"),
        ([str(SNAPSHOT).replace("format-2", "format-1"), "--output", "a", "--small"], "companion"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_no_file(
    clipshift, loaded, tmp_path, arguments, cause
):
    whole = SNAPSHOT.read_bytes()
    files = {"a.safetensors": whole, "cut.safetensors": whole[:-9], "notes.txt": b"my own notes"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    ran = clipshift("export", *arguments)
    assert ran.code == 2 and cause in ran.err
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files
