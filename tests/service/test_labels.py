import base64

import pytest

from tests.support.photos import CLASSES, jpeg, noise, stream
from tests.support.servers import error_of


def add(client, task, labelled, holdout=False):
    examples = [
        {"image": base64.b64encode(image).decode(), "label": label, "holdout": holdout}
        for image, label in labelled
    ]
    return client.post(f"/tasks/{task}/examples", json={"examples": examples})


def labels_of(client, task):
    return {
        e["image_id"]: e["label"] for e in client.ok("GET", f"/tasks/{task}/examples")["examples"]
    }


def test_examples_teach_names_that_mean_nothing_to_the_model(client):
    task = client.new_task(["part 1", "part 2"])
    taught = [(jpeg(name, seed), label) for name, label in (("cat", "part 1"), ("rocket", "part 2"))
              for seed in range(4)]  # fmt: skip
    assert add(client, task, taught).status_code == 200
    assert client.adapt(task)["examples"] == 8
    results = client.classify(task, [jpeg("cat", 9), jpeg("rocket", 9)], adapt="off")["results"]
    assert [result["label"] for result in results] == ["part 1", "part 2"]


def test_a_form_gives_one_label_for_all_or_one_each(client):
    task = client.new_task(method="zero_shot")
    files = [("images", ("a.png", image)) for image in (noise(1), b"junk", noise(2))]

    def send(*labels):
        return client.post(f"/tasks/{task}/examples", files=files, data={"label": list(labels)})

    assert [r.get("label", "bad") for r in send("cat").json()["results"]] == ["cat", "bad", "cat"]
    assert error_of(send("cat", "rocket")) == (422, "invalid_request")
    assert error_of(send("cat", "cat", "typo")) == (422, "invalid_request")
    assert list(labels_of(client, task).values()) == ["cat", "cat"]
    send("rocket", "cat", "")
    assert set(labels_of(client, task).values()) == {"rocket", None}


def test_feedback_needs_an_image_that_is_still_held(client):
    task = client.new_task(method="upl")
    image_id = client.classify(task, [jpeg("cat")])["results"][0]["image_id"]
    path = f"/tasks/{task}/feedback"
    client.ok("POST", path, json={"image_id": image_id, "label": "coffee"})
    assert labels_of(client, task) == {image_id: "coffee"}
    gone = client.post(path, json={"image_id": "0" * 32, "label": "cat"})
    assert error_of(gone) == (410, "image_gone")
    assert "examples" in gone.json()["error"]["message"]


def test_labels_survive_reset_restore_and_the_loss_of_their_class(client):
    task = client.new_task(method="zero_shot")
    client.snapshot(task, "empty")
    add(client, task, [(jpeg("cat"), "cat")])
    client.ok("POST", f"/tasks/{task}/reset")
    assert (
        client.ok("POST", f"/tasks/{task}/snapshots/empty/restore?keep_labels=true")["examples"]
        == 1
    )
    assert client.ok("PATCH", f"/tasks/{task}", json={"classes": CLASSES[1:]})["examples"] == 0
    assert client.ok("PATCH", f"/tasks/{task}", json={"classes": CLASSES})["examples"] == 1


def test_an_option_in_the_wrong_place_is_refused_and_not_ignored(client):
    task = client.new_task(method="zero_shot")
    client.snapshot(task, "empty")
    add(client, task, [(jpeg("cat"), "cat")])
    restore, files = f"/tasks/{task}/snapshots/empty/restore", {"images": ("a", jpeg("rocket"))}
    for response in (
        client.post(restore, json={"keep_labels": True}),
        client.post(f"{restore}?keep-labels=true"),
        client.post(f"/tasks/{task}/examples?holdout=true", files=files, data={"label": "cat"}),
    ):
        assert error_of(response) == (422, "invalid_request")
    assert len(labels_of(client, task)) == 1
    assert client.post(restore, json={}).is_success


def test_a_forgotten_image_stays_only_in_the_snapshots_named(client):
    task, images = client.new_task(), stream(10)
    client.snapshot(task, "before")
    image_id = client.classify(task, images, adapt="before")["results"][0]["image_id"]
    client.ok("POST", f"/tasks/{task}/feedback", json={"image_id": image_id, "label": "cat"})
    client.adapt(task)
    client.snapshot(task, "during")
    assert client.ok("DELETE", f"/tasks/{task}/images/{image_id}")["snapshots"] == ["during"]
    assert labels_of(client, task) == {}
    assert image_id.encode() not in client.snapshot(task, "after")
    assert error_of(client.delete(f"/tasks/{task}/images/{'0' * 32}")) == (404, "image_not_found")


def test_a_holdout_is_scored_and_never_learned_from(client):
    task = client.new_task()
    add(client, task, [(jpeg("cat"), "cat"), (jpeg("rocket"), "coffee")], holdout=True)
    status = client.teach(task, [jpeg("rocket")])
    assert status["holdout"] == {"images": 2, "accuracy": 0.5, "zero_shot_accuracy": 0.5}
    assert (status["version"], status["examples"], status["buffer"]["size"]) == (0, 0, 0)
    assert f'clipshift_task_holdout_accuracy{{task="{task}"}} 0.5' in client.get("/metrics").text


@pytest.mark.parametrize("holdout_comes", ["first", "last"])
def test_a_version_that_fails_the_holdout_does_not_answer(client, holdout_comes):
    task = client.new_task(
        ["cat", "rocket"], method="upl", options={"pace": 4, "learning_rate": 0.01}
    )
    holdout = [(jpeg(name, seed), name) for name in ("cat", "rocket") for seed in range(4)]
    lies = [(jpeg("cat", 9), "rocket"), (jpeg("rocket", 9), "cat")]
    for examples in (holdout, lies) if holdout_comes == "first" else (lies, holdout):
        add(client, task, examples, holdout=examples is holdout)
        status = client.adapt(task)
    assert status["withheld"]["reason"] == "worse_on_holdout"
    assert status["holdout"]["accuracy"] == 1
    assert f'reason="worse_on_holdout",task="{task}"}} 1.0' in client.get("/metrics").text
