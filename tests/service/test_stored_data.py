"""What was stored opens whole: after a restart, and in every later release."""

import dataclasses
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from clipshift.adapters.core.retention import default_size
from clipshift.service.backends import open_backends
from clipshift.service.settings import DEFAULT_MODEL, Settings
from clipshift.service.store import Records, SqliteStore
from clipshift.service.worker import models
from tests.fixtures.write import COLOURS, drawing
from tests.support.photos import stream
from tests.support.servers import RedisServer, serving

RELEASES = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*"))
PROBES = [drawing(20), drawing(21)]
KEPT = ("version", "images_seen", "buffer", "examples", "classes", "template", "method")


def close_to(tops, tolerance=2e-3):
    return [pytest.approx(scores, abs=tolerance) for scores in tops]


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_restart_changes_nothing_about_what_is_learned_next(backbone, client, tmp_path, store):
    steady = client.new_task(method="swapprompt")
    for start in (0, 4):
        client.teach(steady, stream(4, start))

    with RedisServer(tmp_path / "redis", durable=True) as redis:
        settings = {"data_dir": tmp_path, "redis_url": redis.url if store == "redis" else None}
        with serving([backbone], **settings) as before:
            task = before.new_task(method="swapprompt")
            status, snapshot = before.teach(task, stream(4)), before.snapshot(task, "s")
        redis.kill()
        redis.start()
        with serving([backbone], **settings) as after:
            assert after.task(task) == status
            assert after.get(f"/tasks/{task}/snapshots/s").content == snapshot
            after.teach(task, stream(4, start=4))
            assert after.tops(task, PROBES) == close_to(client.tops(steady, PROBES))


@pytest.mark.parametrize("store", ["sqlite", "redis"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_store_answers_as_it_did_and_learns_on(backbone, tmp_path, release, store):
    folder = shutil.copytree(release, tmp_path / "copy")
    with RedisServer(folder) as redis:
        url = redis.url if store == "redis" else None
        with serving([backbone], data_dir=folder, redis_url=url) as client:
            for task, expected in json.loads((folder / "expected.json").read_text())[store].items():
                status = client.task(task)
                assert [status[key] for key in KEPT] == [expected["status"][key] for key in KEPT]
                assert client.tops(task, PROBES) == close_to(expected["tops"])
                for snapshot in client.ok("GET", f"/tasks/{task}/snapshots")["snapshots"]:
                    pinned = client.tops(task, PROBES, snapshot=snapshot["name"])
                    assert pinned == close_to(expected["tops"])
                assert client.teach(task, [drawing(10), drawing(11)])["withheld"] is None


def test_a_task_stored_with_too_large_a_buffer_opens(backbone, tmp_path):
    folder = shutil.copytree(RELEASES[0], tmp_path / "copy")
    with closing(sqlite3.connect(folder / "store.sqlite")) as db, db:
        where = "WHERE task = 'upl' AND key = 'spec'"
        spec = json.loads(db.execute(f"SELECT value FROM items {where}").fetchone()[0])
        spec["options"]["buffer_size"] = 160_000  # what format 1 gave 10,000 classes
        db.execute(f"UPDATE items SET value = ? {where}", [json.dumps(spec).encode()])
    with serving([backbone], data_dir=folder) as client:
        assert client.teach("upl", PROBES)["buffer"]["capacity"] == default_size(10_000) == 65_536


def test_a_release_that_is_still_running_cannot_damage_a_migrated_task(tmp_path):
    class FormatOne(msgspec.Struct):
        model: str
        fingerprint: str

    with closing(
        SqliteStore(shutil.copytree(RELEASES[0], tmp_path / "copy") / "store.sqlite")
    ) as store:
        msgspec.json.decode(old := store.record("upl"), type=FormatOne)
        assert Records(store).get("upl").images_seen == 6
        assert not store.commit("upl", old, old, {})
        with pytest.raises(msgspec.ValidationError):
            msgspec.json.decode(store.record("upl"), type=FormatOne)


def test_a_server_that_names_no_model_loads_its_tasks(backbone, tmp_path, monkeypatch):
    default = dataclasses.replace(backbone, name=DEFAULT_MODEL, fingerprint="default")
    by_name = {model.name: model for model in (default, backbone)}
    monkeypatch.setattr(models, "shared_backbone", lambda name, _: by_name[name])
    settings = {"data_dir": shutil.copytree(RELEASES[0], tmp_path / "copy")}
    for chosen, loaded in (({}, [default, backbone]), ({"model": DEFAULT_MODEL}, [default])):
        with open_backends(Settings(**settings)) as (records, _):
            assert models.load_models(Settings(**settings, **chosen), records).backbones == loaded


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_snapshot_restores(client, release):
    task = client.new_task(COLOURS)
    client.ok(
        "PUT", f"/tasks/{task}/snapshots/old", content=(release / "auto.safetensors").read_bytes()
    )
    assert client.ok("POST", f"/tasks/{task}/snapshots/old/restore")["examples"] == 3
    expected = json.loads((release / "expected.json").read_text())["sqlite"]["auto"]
    assert client.tops(task, PROBES) == close_to(expected["tops"])
