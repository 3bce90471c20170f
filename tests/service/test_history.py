"""What a task remembers of its stream: bounded, fair, off the disk, and gone when it should be."""

import io
import shutil
from collections import Counter

import pytest
from PIL import Image

import clipshift
from clipshift.adapters.core.labels import Label
from clipshift.adapters.labelling.lottery import KEPT_FOR_MEASURING, ticket
from clipshift.service import jobs, limits
from clipshift.service.broker import Pool
from clipshift.service.images.decoding import decode
from clipshift.service.store import Shelf
from clipshift.service.worker import gallery, history
from tests.fixtures.write import drawing
from tests.service.test_stored_data import RELEASES
from tests.support.engines import Driven, new_engine
from tests.support.photos import CLIP
from tests.support.servers import error_of, serving
from tests.support.stand_ins import CODES, code_of, picture, standing_in

JPEG = b"\xff\xd8\xff\xe0\x00\x10JFIF"


@pytest.fixture
def model():
    with standing_in() as backbone:
        yield backbone


@pytest.fixture
def short_memory(monkeypatch):
    monkeypatch.setattr(limits, "RECENT_IMAGES", 100)
    monkeypatch.setattr(limits, "SUGGESTED_IMAGES", 40)
    monkeypatch.setattr(history, "LEAST_SLACK", 20)


def new_task(model, **fields):
    return Driven.create(new_engine(model), CODES, **fields)


def send(task, images):
    for start in range(0, len(images), 20):
        task.classify(images[start : start + 20], listed=True)
    task.adapt()


def pictures(numbers):
    return [decode(picture(number), CLIP, with_thumbnail=True) for number in numbers]


def suggested(task, count, purpose):
    return [row["image_id"] for row in task.do(jobs.Suggest, count, purpose)["suggestions"]]


def shelved(task, shelf):
    return set(task.engine.records.store.keys(task.id, shelf))


def in_memory(task, images):
    keys = {jobs.pixel_key(task.id, image.id): image.id for image in images}
    return {keys[key] for pool in Pool for key in task.engine.broker.pixels(keys, pool)}


def test_the_sample_for_measuring_is_the_streams_and_not_the_buffers(model):
    def sources(image_ids):
        seeds = Counter(int(image_id[:16], 16) for image_id in image_ids)
        return [seeds[seed] for seed in (1, 2, 3)]

    task = new_task(model, options={"buffer_size": 100})
    common, rare = task.images(270, 1, [0], spread=0.01), task.images(30, 2, [1], spread=0.01)
    frames = task.images(100, 3, [2], spread=0.0001)
    send(task, [*rare, *frames, *common])
    assert sources(shelved(task, Shelf.IMAGES))[2] <= 1

    sample = suggested(task, 200, "measure")
    assert sources(sample) == pytest.approx([135, 15, 50], abs=12)
    task.do(jobs.GiveFeedback, dict.fromkeys(sample, Label("A7", holdout=True)))
    task.adapt()
    assert task.do(jobs.MakeReport)["images"] == 200
    assert not set(sample) & set(task.version.images.ids)


def test_teaching_leaves_the_start_of_that_sample_alone(model):
    send(task := new_task(model), task.images(200))
    sample, taught = suggested(task, 40, "measure"), suggested(task, 100, "teach")
    task.do(jobs.GiveFeedback, dict.fromkeys(taught, Label("A7")))
    assert min(map(ticket, taught)) >= KEPT_FOR_MEASURING
    assert suggested(task, 40, "measure") == sample


def test_a_frozen_version_is_not_measured_on_what_it_was_taught(model):
    send(task := new_task(model), images := task.images(40))
    task.label(images[:3], CODES)
    task.adapt()
    task.engine.records.edit(task.id, lambda record, _: record.set_frozen(True))
    task.label(images[:6], 2 * CODES, holdout=True)
    report = task.do(jobs.MakeReport)
    assert report["images"] == 3 and report["notes"][-1].startswith("Left out: 3")


@pytest.mark.parametrize("method", ["auto", "zero_shot"])
def test_history_is_bounded_but_a_suggested_image_waits_for_its_label(model, short_memory, method):
    task = new_task(model, method=method, options={"buffer_size": 16})
    send(task, task.images(60))
    waiting = suggested(task, 5, "teach") + suggested(task, 5, "measure")
    send(task, task.images(400, seed=1))
    assert len(shelved(task, Shelf.RECENT)) <= 140 >= len(shelved(task, Shelf.SIGHTINGS)) - 26
    task.do(jobs.GiveFeedback, dict.fromkeys(waiting, Label("A7")))
    for count in (30, 40):
        suggested(task, count, "measure"), suggested(task, count, "teach")
    assert len(shelved(task, Shelf.SUGGESTED)) == 40


@pytest.mark.parametrize("filters", [{}, {"label": "B2"}, {"label": "C9", "labelled": True}])
def test_pages_hold_each_image_once_while_more_arrive(model, monkeypatch, filters):
    monkeypatch.setattr(gallery, "BLOCK", 4)
    monkeypatch.setattr(gallery, "LONGEST_SEARCH", 8)
    send(task := new_task(model, method="zero_shot"), images := task.images(50, spread=0.01))
    task.label(images[:20], map(code_of, range(20)))
    whole = task.do(jobs.ListImages, 500)["images"] if not filters else None
    found, page = [], {"next": None}
    while not found or page["next"]:
        page = task.do(jobs.ListImages, 3, page["next"], jobs.Filters(**filters))
        found += page["images"]
        send(task, task.images(1, seed=1 + len(found)))
    numbers = [*range(19, -1, -1), *([] if "labelled" in filters else range(49, 19, -1))]
    wanted = [images[n].id for n in numbers if filters.get("label") in (None, code_of(n))]
    assert [row["image_id"] for row in found] == wanted and whole in (None, found)


def test_the_last_example_takes_its_prompt_with_it(model):
    task = new_task(model, method="coop")
    task.label(images := task.images(2), CODES[:2])
    for image in images:
        task.adapt()
        assert task.version.state.steps
        task.do(jobs.TakeLabelBack, image.id)
    assert not task.version.state.steps and task.adapt()["waiting_for"] == "examples"
    assert len(suggested(task, 5, "teach")) == 2


def test_thumbnails_and_names_go_with_their_images(model):
    task = new_task(model, options={"keep_thumbnails": True})

    def remembered():
        kept = in_memory(task, images)
        assert kept == shelved(task, Shelf.THUMBNAILS) == shelved(task, Shelf.SIGHTINGS)
        return [number for number, image in enumerate(images) if image.id in kept]

    send(task, (images := pictures(range(8)))[:5])
    task.do(jobs.TakeSnapshot, "five")
    send(task, images[5:])
    suggested(task, 8, "measure")
    task.do(jobs.ForgetImage, images[0].id)
    assert remembered() == [1, 2, 3, 4, 5, 6, 7]
    assert not history.History(task.engine.records.store, task.id).has(images[0].id)
    task.do(jobs.RestoreSnapshot, "five")
    assert remembered() == [1, 2, 3, 4]
    task.do(jobs.GiveFeedback, {images[1].id: Label("B2")})
    task.do(jobs.ResetTask)
    assert remembered() == [1]
    assert not any(shelved(task, shelf) for shelf in (Shelf.TALLY, Shelf.RECENT, Shelf.SUGGESTED))


def test_a_thumbnail_has_the_photos_proportions_and_the_stream_cannot_push_out_a_label(model):
    squashing = jobs.Preprocessing(224, 224, "bicubic", "squash", 0)
    small = decode(picture(0, (300, 150)), squashing, with_thumbnail=True).thumbnail
    assert Image.open(io.BytesIO(small)).size == (224, 112)

    task = new_task(model, method="zero_shot")
    task.engine.thumbnails._budget = 4 * len((images := pictures(range(12)))[0].thumbnail) + 8000
    send(task, images[:1])
    task.do(jobs.GiveFeedback, {images[0].id: Label("A7")})
    send(task, images[1:])
    assert {images[0].id, images[-1].id} <= in_memory(task, images) < {i.id for i in images}


def test_pixels_reach_a_disk_only_while_asked_and_need_the_full_key(model, tmp_path):
    def on_disk():
        return any(JPEG in file.read_bytes() for file in tmp_path.iterdir())

    settings = {"data_dir": tmp_path, "api_key": ["full"], "classify_key": ["limited"]}
    with serving([model], **settings) as server:
        task = server.new_task(CODES)
        (result,) = server.classify(task, [picture(0)])["results"]
        server.ok("GET", f"/tasks/{task}/suggestions")
        path = f"/tasks/{task}/images/{result['image_id']}/thumbnail"
        assert server.get(path).content.startswith(JPEG) and not on_disk()
        limited = server.get(path, headers={"Authorization": "Bearer limited"})
        assert error_of(limited) == (403, "forbidden")
        server.ok("PATCH", f"/tasks/{task}", json={"options": {"keep_thumbnails": True}})
    with serving([model], **settings) as server:
        assert server.get(path).content.startswith(JPEG) and on_disk()
        server.ok("PATCH", f"/tasks/{task}", json={"options": {"keep_thumbnails": False}})
        assert error_of(server.get(path)) == (404, "image_not_found")
        assert server.task(server.new_task(keep_thumbnails=True))["options"]["keep_thumbnails"]
    assert not on_disk()


def test_several_apis_and_workers_share_one_history_on_redis(cluster):
    for _ in range(2):
        cluster.start("worker")
    one, other = (cluster.start("api").client.wait_until_ready(2) for _ in range(2))
    name = one.new_task(CODES)
    for start in range(0, 24, 4):
        (one, other)[start % 8 // 4].classify(name, map(picture, range(start, start + 4)))
    with clipshift.connect(other.url) as shift:
        task = shift.task(name)
        assert len(images := task.images()) == task.stats()["answers"] == 24
        assert all(task.thumbnail(image.image_id).startswith(JPEG) for image in images)
        task.feedback({image.image_id: "A7" for image in task.suggestions(3)})
        assert not any(JPEG in file.read_bytes() for file in cluster.folder.glob("*/*/*.aof"))

        task.change(frozen=True)
        task.adapt()
        cluster.store.client.config_set("maxmemory", 1)
        assert one.post_images(name, [picture(99)]).is_success
        assert len(task.suggestions(3, "measure")) == 3 and len(task.images()) == 24
        task.delete()
    assert cluster.store.client.keys() == [b"clipshift:format"]
    assert not cluster.queue.client.exists("clipshift:thumbnails", "clipshift:chosen")


def test_a_task_from_the_first_release_works_on_every_route(backbone, tmp_path):
    folder = shutil.copytree(RELEASES[0], tmp_path / "copy")
    with serving([backbone], data_dir=folder) as server, clipshift.connect(server.url) as shift:
        for task in (shift.task(summary["id"]) for summary in shift.tasks()):
            status, label = task.adapt(), task.status()["classes"][0]["id"]
            assert len(task.images()) == status["buffer"]["size"] + len(task.examples())
            assert len(task.suggestions(200, "measure")) == status["buffer"]["size"]
            assert len(task.suggestions(200, "recheck")) == len(task.examples())
            assert task.stats()["answers"] == 0 and not task.report()["enough"]
            (result,) = task.classify(drawing(30))
            assert task.images()[0].image_id == result.image_id and task.suggestions()
            assert task.thumbnail(result.image_id).startswith(JPEG)
            task.feedback({result.image_id: label})
            task.remove_example(result.image_id)


def test_a_task_of_one_class_is_taught_with_background(model):
    task = Driven.create(new_engine(model), ["A7"])
    send(task, task.images(30))
    first, second, third = suggested(task, 3, "teach")
    labels = {first: Label("A7"), second: Label(None), third: Label(None, holdout=True)}
    task.do(jobs.GiveFeedback, labels)
    task.adapt()
    assert set(suggested(task, 5, "recheck")) == labels.keys()
    assert [row["images"] for row in task.do(jobs.MakeReport)["classes"]] == [0, 1]
