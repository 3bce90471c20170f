import pytest
import safetensors.torch
import torch

from clipshift.adapters.core import snapshot, tensor_files
from tests.support.photos import CLASSES, noise, stream
from tests.support.servers import error_of, serving

PROBES = [noise(1), *stream(2, start=50)]


@pytest.fixture(scope="module")
def taught(client):
    """A snapshot's file, and the answers that it must give."""
    task = client.new_task(method="swapprompt")
    client.teach(task, stream(8))
    return task, client.snapshot(task, "v1"), client.tops(task, PROBES)


def same(answers):
    return [pytest.approx(scores, abs=1e-4) for scores in answers]


def test_a_fresh_server_gives_the_same_answers_and_learns_on_alike(client, backbone, redis_server):
    task = client.new_task(method="swapprompt")
    client.teach(task, stream(6))
    file, answers = client.snapshot(task, "v1"), client.tops(task, PROBES)
    client.teach(task, stream(4, start=6))
    with serving([backbone], redis_url=redis_server.url) as fresh:
        copy = fresh.new_task()
        assert fresh.put(f"/tasks/{copy}/snapshots/in", content=file).status_code == 201
        assert fresh.tops(copy, PROBES, snapshot="in") == same(answers)
        assert fresh.ok("POST", f"/tasks/{copy}/snapshots/in/restore")["buffer"]["size"] == 6
        fresh.adapt(copy)
        assert fresh.tops(copy, PROBES) == same(answers)
        fresh.teach(copy, stream(4, start=6))
        learned_on = client.tops(task, PROBES)
        assert fresh.tops(copy, PROBES) == [pytest.approx(s, abs=0.03) for s in learned_on]
        assert learned_on != same(answers)


def test_restore_rolls_back_under_a_higher_version(client, taught):
    task, _, answers = taught
    later = client.teach(task, stream(4, start=8))
    restored = client.ok("POST", f"/tasks/{task}/snapshots/v1/restore")
    assert (restored["version"], restored["buffer"]["size"]) == (later["version"] + 1, 8)
    assert client.tops(task, PROBES) == same(answers)


def test_a_task_of_other_classes_can_pin_a_snapshot_and_become_it(client, taught):
    task = client.new_task(["boat", *CLASSES[1:]])
    client.ok("PUT", f"/tasks/{task}/snapshots/in", content=taught[1])
    assert client.tops(task, PROBES, snapshot="in") == same(taught[2])
    restored = client.ok("POST", f"/tasks/{task}/snapshots/in/restore")
    assert ([c["id"] for c in restored["classes"]], restored["method"]) == (CLASSES, "swapprompt")
    assert client.tops(task, PROBES) == same(taught[2])


def test_a_name_is_taken_until_it_is_deleted(client, taught):
    task = client.new_task()
    plain, path = client.tops(task, PROBES), f"/tasks/{task}/snapshots"
    client.snapshot(task, "s")
    assert client.tops(task, PROBES, snapshot="s") == same(plain)
    assert error_of(client.post(path, json={"name": "s"})) == (409, "snapshot_exists")
    assert error_of(client.put(f"{path}/s", content=taught[1])) == (409, "snapshot_exists")
    assert client.delete(f"{path}/s").status_code == 204
    assert error_of(client.get(f"{path}/s")) == (404, "snapshot_not_found")
    client.ok("PUT", f"{path}/s", content=taught[1])
    assert client.tops(task, PROBES, snapshot="s") == same(taught[2])
    assert client.get(f"{path}/s").content == taught[1]


def rewritten(file, fields=None, contents=None):
    """As another program might write it, with a checksum that fits."""
    header = tensor_files.metadata(file) | (fields or {})
    del header["checksum"]
    held = {
        k: v for k, v in (safetensors.torch.load(file) | (contents or {})).items() if v is not None
    }
    return tensor_files.save(held, **header, checksum=snapshot.checksum(header, held))


DAMAGE = {
    "empty": lambda file: b"",
    "not safetensors": lambda file: b"PK\3\4" * 100,
    "truncated": lambda file: file[:-100],
    "a flipped bit": lambda file: file[:-1] + bytes([file[-1] ^ 1]),
    "other weights": lambda file: safetensors.torch.save({"weight": torch.ones(3)}),
    "a later format": lambda file: rewritten(file, {"format": 99}),
    "a later state": lambda file: rewritten(file, {"state_version": 99}),
    "another model": lambda file: rewritten(file, {"fingerprint": "0" * 32}),
    "a bad spec": lambda file: rewritten(file, {"spec": {"classes": []}}),
    "unknown images": lambda file: rewritten(file, {"memory_ids": ["0" * 32]}),
    "a wrong shape": lambda file: rewritten(file, None, {"class_embeddings": torch.ones(2, 512)}),
    "no prompt": lambda file: rewritten(file, None, {"state.context": None}),
    "not finite": lambda file: rewritten(file, None, {"state.context": torch.ones(4, 512) / 0}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_foreign_file_is_refused_and_changes_nothing(client, taught, damage):
    task, file, _ = taught
    response = client.put(f"/tasks/{task}/snapshots/bad", content=DAMAGE[damage](file))
    foreign = damage in ("another model", "a later state")
    assert error_of(response) == (
        (409, "snapshot_mismatch") if foreign else (422, "invalid_snapshot")
    )
    listed = client.ok("GET", f"/tasks/{task}/snapshots")["snapshots"]
    assert [s["name"] for s in listed if not s["automatic"]] == ["v1"]
