import base64
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from open_clip import image_transform
from PIL import Image

from clipshift.service import limits
from tests.support.photos import CLASSES, encoded, jpeg, noise, photo, stream
from tests.support.servers import error_of


def test_zero_shot_scores_are_open_clips(client, reference):
    model, tokenizer = reference
    templates, names = ["a photo of a {}.", "art of the {}."], ["cat", "kitten", "pet"]
    texts = [tokenizer([template.format(name) for name in names]) for template in templates]
    classes = torch.nn.functional.normalize(sum(model.encode_text(t, True) for t in texts))
    image = model.encode_image(image_transform(224, is_train=False)(photo("cat"))[None], True)
    expected = dict(zip(names, (100 * image @ classes.T)[0].softmax(0).tolist(), strict=True))

    task = client.new_task(names, template=templates, method="zero_shot")
    assert client.tops(task, [encoded(photo("cat"), "PNG")])[0] == pytest.approx(expected, abs=2e-3)


def test_photos_get_their_labels_in_order(client):
    reply = client.classify(
        client.new_task(), [jpeg(name) for name in CLASSES], top_k=2, adapt="off"
    )
    assert [result["label"] for result in reply["results"]] == CLASSES
    first = reply["results"][0]
    assert (reply["version"], first["index"], first["filename"]) == (0, 0, "0.jpg")
    assert first["top"][0] == first["zero_shot"] == {"label": "cat", "score": first["score"]}
    assert len(first["top"]) == 2
    assert 0.2 < first["cosine"] < 0.4


def test_json_takes_base64_in_its_usual_forms(client):
    task, image = client.new_task(method="zero_shot"), jpeg("cat")
    text = base64.b64encode(image).decode()
    forms = [text, f"data:image/png;base64,{text}", base64.encodebytes(image).decode()]
    forms.append(base64.urlsafe_b64encode(image).decode().rstrip("="))
    results = client.ok("POST", "/classify", json={"task": task, "images": forms})["results"]
    expected = client.classify(task, [image])["results"][0]
    assert {(r["image_id"], r["label"]) for r in results} == {(expected["image_id"], "cat")}


def test_a_bad_image_fails_alone_and_is_not_learned(client):
    task, good = client.new_task(method="upl"), jpeg("cat")
    results = client.classify(task, [b"text", good, good[: len(good) // 2], b""])["results"]
    outcomes = [result.get("label") or result["error"]["code"] for result in results]
    assert outcomes == ["invalid_image", "cat", "truncated_image", "invalid_image"]
    assert client.adapt(task)["buffer"]["size"] == 1


def test_urls_are_not_fetched(client):
    body = {"task": client.new_task(), "images": [f"{client.url}/healthz", "é"]}
    first, second = client.ok("POST", "/classify", json=body)["results"]
    assert "fetches no URLs" in first["error"]["message"]
    assert "base64" in second["error"]["message"]


@pytest.mark.parametrize(
    ("images", "fields", "error"),
    [
        (1, {"task": "nobody"}, (404, "task_not_found")),
        (1, {"snapshot": "none"}, (404, "snapshot_not_found")),
        (1, {"adapt": "later"}, (422, "invalid_request")),
        (1, {"top_k": 0}, (422, "invalid_request")),
        (1, {"topk": 1}, (422, "invalid_request")),
        (0, {}, (422, "invalid_request")),
        (limits.IMAGES_PER_REQUEST + 1, {}, (413, "request_too_large")),
    ],
)
def test_a_bad_request_teaches_nothing(client, images, fields, error):
    task = client.new_task()
    assert (
        error_of(client.post_images(**{"task": task} | fields, images=[noise(0)] * images)) == error
    )
    assert client.task(task)["images_seen"] == 0


@pytest.mark.parametrize(
    ("adapt", "answered_by", "seen"), [("background", 0, 8), ("before", 1, 8), ("off", 0, 0)]
)
def test_adapt_modes(client, adapt, answered_by, seen):
    task = client.new_task(method="upl")
    assert client.classify(task, stream(8), adapt=adapt)["version"] == answered_by
    settled = client.adapt(task)
    assert (settled["images_seen"], settled["version"]) == (seen, bool(seen))


def test_a_resent_image_or_a_near_identical_frame_counts_once(client):
    task, cat = client.new_task(method="upl"), photo("cat")
    first = client.teach(task, [encoded(cat, "PNG")] * 3)
    assert client.teach(task, [encoded(cat, "PNG")]) == first
    assert first["images_seen"] == 1
    assert client.teach(task, [encoded(cat, quality=100, subsampling=0)])["buffer"]["size"] == 1


def test_the_buffer_keeps_to_its_size(client):
    task = client.new_task(method="upl", options={"buffer_size": 16, "pace": 0.1})
    client.teach(task, [jpeg("rocket")])
    status = client.teach(task, [jpeg("cat", seed) for seed in range(24)])
    assert (status["buffer"]["size"], status["buffer"]["per_class"]["rocket"]) == (16, 1)


def test_an_answer_does_not_depend_on_its_batch_mates(client):
    names, images = ["a thing", "an object", "a scene"], stream(6)
    tasks = [client.new_task(names, method="zero_shot") for _ in range(7)]
    together = client.tops(tasks[0], images)
    with ThreadPoolExecutor(6) as pool:
        apart = pool.map(lambda task, image: client.tops(task, [image])[0], tasks[1:], images)
    assert list(apart) == [pytest.approx(scores, abs=1e-4) for scores in together]


def test_large_uploads_stay_off_the_disk(client, monkeypatch):
    task = client.new_task(method="zero_shot")
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", None)
    large = encoded(photo("cat").resize((1500, 1000), Image.Resampling.BICUBIC), "BMP")
    assert client.classify(task, [large])["results"][0]["label"] == "cat"


@pytest.mark.parametrize(
    "kind", ["image/jpeg", "application/octet-stream", "application/x-www-form-urlencoded", None]
)
def test_the_body_may_be_one_bare_image(client, kind):
    task, headers = client.new_task(method="zero_shot"), {"content-type": kind} if kind else {}
    reply = client.ok(
        "POST", f"/classify?task={task}&top_k=2", content=jpeg("cat"), headers=headers
    )
    assert [(result["label"], len(result["top"])) for result in reply["results"]] == [("cat", 2)]


def test_a_bare_image_needs_its_task_in_the_query(client):
    for headers in ({"content-type": "image/jpeg"}, {}):
        response = client.post("/classify", content=jpeg("cat"), headers=headers)
        assert "/classify?task=" in response.json()["error"]["message"]


def test_the_query_fills_in_what_a_json_body_leaves_out(client):
    task, image = client.new_task(method="zero_shot"), base64.b64encode(jpeg("cat")).decode()
    reply = client.ok("POST", "/classify?top_k=2", json={"task": task, "images": [image]})
    assert len(reply["results"][0]["top"]) == 2
