"""What is particular to `local` and `load`, and to importing the package."""

import subprocess
import sys

import pytest

import clipshift
from clipshift.adapters.methods import METHODS
from tests.support.photos import jpeg, stream
from tests.support.servers import free_port

pytestmark = pytest.mark.usefixtures("loaded")

PAIRS = [("furry", "cat"), ("hot", "coffee"), ("tall", "rocket"), ("hot", "rocket")]
CLASSES = [{"state": state, "object": thing} for state, thing in PAIRS]


def test_importing_loads_nothing_heavy_and_changes_nothing():
    program = """
import logging, os, signal, sys, threading, warnings
def state():
    handlers = logging.root.handlers[:], signal.getsignal(signal.SIGTERM)
    return dict(os.environ), sys.path[:], warnings.filters[:], threading.active_count(), handlers
before = state()
import clipshift
assert state() == before
print(*{"torch", "numpy", "PIL", "fastapi", "pydantic", "httpx"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


@pytest.mark.parametrize("method", METHODS)
def test_a_loaded_file_gives_the_tasks_answers(method, tmp_path):
    options = {"steps": 2} if "steps" in METHODS[method].Options.model_fields else {}
    probes = [jpeg("cat"), b"junk", jpeg("rocket", 7)]
    with clipshift.local() as shift:
        task = shift.create_task("t", CLASSES, method=method, options=options)
        task.classify(stream(3))
        task.add_examples([jpeg("cat"), jpeg("coffee")], ["hot coffee", "furry cat"])
        task.save(file := tmp_path / "t.safetensors")
        expected = task.classify(probes, adapt="off")
        assert task.snapshots() == []
        assert (task.status()["version"] > 0) == (method != "zero_shot")
    found = clipshift.load(file).classify(probes)
    assert found[1].error.code == "invalid_image"
    for ours, theirs in zip(found[::2], expected[::2], strict=True):
        assert (ours.image_id, ours.label) == (theirs.image_id, theirs.label)
        assert [t.score for t in ours.top] == pytest.approx([t.score for t in theirs.top], abs=1e-4)


@pytest.mark.parametrize("content", [b"", b"not a snapshot", jpeg("cat")], ids=len)
def test_loading_what_is_no_snapshot_says_so(tmp_path, content):
    (file := tmp_path / "a.safetensors").write_bytes(content)
    with pytest.raises(clipshift.InvalidInput) as refusal:
        clipshift.load(file)
    assert refusal.value.code == "invalid_snapshot"


def test_tasks_are_kept_only_in_a_folder_that_was_given(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIPSHIFT_DATA_DIR", str(tmp_path / "servers"))
    monkeypatch.setenv("CLIPSHIFT_API_KEY", "a-servers-key")
    monkeypatch.setenv("CLIPSHIFT_REDIS_URL", f"redis://127.0.0.1:{free_port()}")
    for folder in (None, tmp_path / "kept"):
        task = clipshift.local(data_dir=folder).create_task("t", ["cat", "rocket"])
        task.add_examples(jpeg("cat"), "rocket")
        del task  # never closed
        with clipshift.local(data_dir=folder) as shift:
            assert [task["id"] for task in shift.tasks()] == (["t"] if folder else [])
            if folder:
                assert [example.label for example in shift.task("t").examples()] == ["rocket"]
                with pytest.raises(clipshift.Error, match="Another clipshift is using"):
                    clipshift.local(data_dir=folder)
    assert not (tmp_path / "servers").exists()
    with pytest.raises(clipshift.InvalidInput, match="closed"):
        shift.tasks()


def test_a_server_that_is_not_there_is_unavailable(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with pytest.raises(clipshift.Unavailable, match="that the server runs"):
        clipshift.connect(f"http://127.0.0.1:{free_port()}").tasks()
