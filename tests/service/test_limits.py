import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import stand_in
from clipshift.service import limits
from clipshift.service.images import decoding
from tests.support.photos import noise
from tests.support.servers import error_of, serving


@pytest.fixture
def server(tmp_path):
    with serving(
        [stand_in.backbone()], data_dir=tmp_path, api_key="k3y", max_pending_mb=1
    ) as client:
        yield client


def test_tasks_snapshots_and_labels_stop_at_their_limits(server, monkeypatch):
    for name in ("TASKS", "SNAPSHOTS", "LABELS"):
        monkeypatch.setattr(limits, name, 1)
    task = server.new_task()
    server.snapshot(task, "first")

    def label(seed, name):
        files = {"images": ("a.png", noise(seed))}
        return server.post(f"/tasks/{task}/examples", files=files, data={"label": name})

    assert label(0, "cat").is_success
    assert label(0, "rocket").is_success  # the same image
    refusals = [
        server.post("/tasks", json={"classes": ["cat"]}),
        server.post(f"/tasks/{task}/snapshots", json={"name": "second"}),
        label(1, "cat"),
    ]
    assert [error_of(response) for response in refusals] == [(409, "limit_reached")] * 3


def test_too_many_classes_are_refused(server):
    classes = [f"class {n}" for n in range(limits.CLASSES + 1)]
    assert error_of(server.post("/tasks", json={"classes": classes})) == (422, "invalid_request")


def test_while_an_upload_decodes_probes_answer_and_its_bytes_count(server, monkeypatch):
    task, decode = server.new_task(), decoding.decode
    started, finish = threading.Event(), threading.Event()

    def slowly(*arguments):
        started.set()
        finish.wait(60)
        return decode(*arguments)

    monkeypatch.setattr(decoding, "decode", slowly)
    large = noise(0, (500, 500))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(server.post_images, task, [large])
        started.wait(60)
        assert all(server.get(path).is_success for path in ("/healthz", "/readyz", "/metrics"))
        assert error_of(server.post_images(task, [large])) == (429, "overloaded")
        assert not first.done()
        finish.set()
    assert first.result().is_success


def test_logs_hold_no_key_and_no_image(server, caplog):
    caplog.set_level(logging.DEBUG, "clipshift")
    server.post("/classify?key=k3y", json={"task": server.new_task(), "images": ["PIXELS" * 9]})
    server.get("/healthz")
    logged = str([vars(r) for r in caplog.records if r.name.startswith("clipshift")])
    assert "/classify" in logged
    assert "k3y" not in logged
    assert "PIXELS" not in logged
