"""The methods that learn from examples, and teachers, through HTTP."""

import dataclasses
from functools import cache

import pytest
from PIL import Image, ImageDraw

from tests.support.photos import encoded, jpeg, stream
from tests.support.servers import error_of, serving

COLOURS, SHAPES = ["red", "green", "blue"], ["circle", "square"]
PAIRS = [f"{colour} {shape}" for colour in COLOURS for shape in SHAPES]
# Names that say nothing of the photos, so that only learning can get them right.
SECRETS = {"alpha": "cat", "beta": "rocket", "gamma": "coffee"}


def drawing(pair, margin):
    colour, shape = pair.split()
    image = Image.new("RGB", (224, 224), "white")
    pen = ImageDraw.Draw(image)
    (pen.ellipse if shape == "circle" else pen.rectangle)([margin] * 2 + [224 - margin] * 2, colour)
    return encoded(image)


def teach(client, task, labelled):
    files = [("images", ("image.jpg", image)) for _, image in labelled]
    labels = {"label": [label for label, _ in labelled]}
    reply = client.ok("POST", f"/tasks/{task}/examples", data=labels, files=files)
    client.adapt(task)
    return [result["image_id"] for result in reply["results"]]


def best(tops):
    return [max(scores, key=scores.get) for scores in tops]


def assert_same(tops, others, tolerance=1e-4):
    assert tops == [pytest.approx(scores, abs=tolerance) for scores in others]


def assert_travels(client, task, images, **spec):
    """Its snapshot gives the same answers in a new task."""
    copy = client.new_task(**spec)
    client.ok("PUT", f"/tasks/{copy}/snapshots/s", content=client.snapshot(task, "s"))
    client.ok("POST", f"/tasks/{copy}/snapshots/s/restore")
    client.adapt(copy)
    assert_same(client.tops(copy, images), client.tops(task, images))


@cache
def secret_photos(seed):
    return [jpeg(name, seed) for name in SECRETS.values()]


@pytest.mark.parametrize("method", ["coop", "cocoop"])
def test_a_method_of_examples_from_first_to_last(client, method):
    options = {"steps": 20, "learning_rate": 0.02, "context_length": 4}
    task, images = client.new_task(list(SECRETS), method=method, options=options), secret_photos(9)
    plain = client.new_task(list(SECRETS), method="zero_shot")
    assert client.teach(task, images)["waiting_for"] == "examples"
    assert_same(client.tops(task, images), client.tops(plain, images))

    labelled = [pair for seed in (0, 1) for pair in zip(SECRETS, secret_photos(seed), strict=True)]
    image_ids = teach(client, task, labelled)
    status = client.task(task)
    assert (status["waiting_for"], status["withheld"], len(status["prompt"])) == (None, None, 4)
    assert best(client.tops(task, images)) == list(SECRETS)
    assert_same(client.tops(task, images[:1]), client.tops(task, images)[:1])
    assert_travels(client, task, images, classes=list(SECRETS), method=method)

    client.ok("DELETE", f"/tasks/{task}/images/{image_ids[0]}")
    assert client.adapt(task)["examples"] == 5
    client.ok("PATCH", f"/tasks/{task}", json={"classes": [*SECRETS, "astronaut"], "frozen": True})
    assert best(client.tops(task, images)) == list(SECRETS)
    for image_id in image_ids[1:]:
        client.ok("DELETE", f"/tasks/{task}/images/{image_id}")
    assert (client.task(task)["examples"], client.task(task)["waiting_for"]) == (0, "examples")
    for result in client.classify(task, images)["results"]:
        assert result["score"] == result["zero_shot"]["score"]


def test_plid_from_first_to_last(client):
    spec = {"classes": PAIRS[:5], "states": COLOURS, "objects": SHAPES, "method": "plid"}
    every_part = {"without": [], "unseen_bias": None}
    task = client.new_task(**spec, options={"steps": 5, "views": 1} | every_part)
    assert client.task(task)["waiting_for"] == "examples"
    images = [drawing(pair, 45) for pair in ("red square", "blue circle")]
    for result in client.classify(task, images)["results"]:
        assert result["score"] == result["zero_shot"]["score"]

    seen = [pair for pair in PAIRS[:5] if pair != "red square"]
    image_ids = teach(client, task, [(p, drawing(p, m)) for p in seen for m in (20, 60)])
    assert client.task(task)["withheld"] is None
    result = client.classify(task, images, adapt="before")["results"][0]
    scores = {top["label"]: top["score"] for top in result["top"]}
    assert result["label"] == "red square" and result["score"] != result["zero_shot"]["score"]
    assert result["state"]["label"] == "red" and result["object"]["label"] == "square"
    squares = scores["red square"] + scores["green square"]
    assert result["object"]["score"] == pytest.approx(squares, abs=1e-5)
    assert_same([scores], client.tops(task, images[:1]))  # its views are seeded by the image
    assert_travels(client, task, images, **spec)

    client.ok("DELETE", f"/tasks/{task}/images/{image_ids[0]}")
    assert client.adapt(task)["examples"] == 7
    classes = [{"state": "yellow", "object": "circle"}, *client.task(task)["classes"][1:]]
    client.ok("PATCH", f"/tasks/{task}", json={"classes": classes, "frozen": True})
    tops = client.tops(task, [drawing("yellow circle", 45), *images])
    assert best(tops) == ["yellow circle", "red square", "blue circle"]


def test_states_and_objects_alone_make_every_pair(client):
    task = client.ok("POST", "/tasks", json={"states": COLOURS, "objects": SHAPES})
    assert [entry["id"] for entry in task["classes"]] == PAIRS
    assert (task["classes"][1]["state"], task["classes"][1]["object"]) == ("red", "square")


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ({"classes": ["cat"], "method": "plid"}, "a state and an object"),
        ({"states": COLOURS}, "both states and objects"),
        ({"states": ["red", "red"], "objects": SHAPES}, "listed 2 times"),
        ({"classes": ["red cat"], "states": COLOURS, "objects": SHAPES}, "'red cat'"),
        ({"classes": [{"state": "red"}]}, "both a state and an object"),
        ({"classes": [str(i) for i in range(129)], "method": "cocoop"}, "at most 128"),
        (
            {"classes": ["a " * 20], "method": "coop", "options": {"context_length": 64}},
            "77 tokens",
        ),
        ({"classes": ["cat"], "method": "upl", "options": {"teachers": ["RN50"]}}, "'RN50'"),
    ],
)
def test_a_task_that_cannot_work_is_refused(client, body, hint):
    response = client.post("/tasks", json=body | {"id": "refused"})
    assert error_of(response) == (422, "invalid_request") and hint in response.text
    assert client.get("/tasks/refused").status_code == 404


def test_a_teacher_sees_each_image_once_and_a_server_without_it_still_answers(
    client, backbone, tmp_path
):
    shown = []

    def run(pixels):
        shown.append(len(pixels))
        return backbone.image.run(pixels)

    tower = dataclasses.replace(backbone.image, run=run)
    teacher = dataclasses.replace(backbone, name="teacher", fingerprint="f" * 32, image=tower)
    images = stream(10)
    with serving([backbone, teacher], data_dir=tmp_path) as school:
        task = school.new_task(method="upl", options={"teachers": ["teacher"], "prompts": 2})
        shown.clear()
        for batch in (images[:5], images[5:]):
            assert school.teach(task, batch)["withheld"] is None
        tops = school.tops(task, stream(2, start=10))
        assert sum(shown) == school.task(task)["buffer"]["size"] == 10
        snapshot = school.snapshot(task, "s")

    task = client.new_task(method="upl")
    client.ok("PUT", f"/tasks/{task}/snapshots/s", content=snapshot)
    client.ok("POST", f"/tasks/{task}/snapshots/s/restore")
    assert_same(client.tops(task, stream(2, start=10)), tops)
    assert "'teacher'" in client.teach(task, stream(1, start=12))["withheld"]["message"]
