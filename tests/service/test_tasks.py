import re

import pytest

from tests.support.photos import CLASSES, jpeg, stream
from tests.support.servers import error_of


def test_creating_fills_in_every_default_and_can_be_repeated(client):
    body = {"id": "repeat", "classes": ["cat", {"id": "D-1", "name": "dog"}], "method": "upl"}
    first, again = (client.post("/tasks", json=body) for _ in range(2))
    task = first.json()
    assert (first.status_code, again.status_code) == (201, 200)
    assert [(c["id"], c["name"]) for c in task["classes"]] == [("cat", "cat"), ("D-1", "dog")]
    assert (task["template"], task["model"], task["version"]) == ("a photo of a {}.", "ViT-B-32", 0)
    assert (task["options"]["top_k"], task["options"]["buffer_size"]) == (16, 4096)

    spelled_out = {key: task[key] for key in ("id", "classes", "template", "method", "options")}
    assert client.post("/tasks", json=spelled_out).status_code == 200
    assert error_of(client.post("/tasks", json=body | {"classes": ["a"]})) == (409, "task_exists")


def test_without_an_id_each_request_makes_a_task(client):
    ids = {client.ok("POST", "/tasks", json={"classes": ["cat", "dog"]})["id"] for _ in range(2)}
    assert len(ids) == 2
    assert ids <= {task["id"] for task in client.ok("GET", "/tasks")["tasks"]}


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"classes": []}, "classes"),
        ({"classes": ["cat", " "]}, "empty"),
        ({"classes": ["cat", "cat"]}, "'cat'"),
        ({"classes": ["Apple", "apple"]}, "'Apple'"),
        ({"classes": ["cat", "1234567890" * 8]}, "1234567890"),
        ({"classes": ["cat", "x" * 201]}, "200"),
        ({"template": "a <end_of_text> {}"}, "<end_of_text>"),
        ({"template": "a photo"}, "{}"),
        ({"template": ["a {}", "{} {}"]}, "{}"),
        ({"method": "magic"}, "magic"),
        ({"model": "hf-hub:some/other"}, "ViT-B-32"),
        ({"options": {"buffer_size": 1}}, "options.buffer_size"),
        ({"options": {"typo": 1}}, "options.typo"),
        ({"clases": ["cat"]}, "clases"),
        ({"id": "a/b"}, "id"),
        ({"id": "a\n"}, "id"),
    ],
)
def test_a_bad_spec_is_named_and_makes_nothing(client, fields, names):
    response = client.post("/tasks", json={"id": "bad", "classes": ["cat", "dog"]} | fields)
    assert error_of(response) == (422, "invalid_request")
    assert names in response.json()["error"]["message"]
    assert error_of(client.get("/tasks/bad")) == (404, "task_not_found")


@pytest.mark.parametrize("body", [b"{", b"", b"\xff\xfe\xfd", b'{"classes": ["\\ud800"]}'])
def test_a_broken_body_is_the_callers_error(client, body):
    assert client.post("/tasks", content=body).status_code in (400, 422)


@pytest.mark.parametrize(("path", "where"), [("/tasks", "character 1"), ("/classify", "column 1")])
def test_broken_json_is_refused_with_its_place(client, path, where):
    response = client.post(path, content='{"task": "pets",}')
    assert error_of(response) == (422, "invalid_request")
    assert re.search(rf"JSON is broken \(.+ {where}\d\)", response.json()["error"]["message"])


def test_json_works_as_curl_and_windows_send_it(client):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    body = '\ufeff{"classes": ["cat", "dog"]}\r\n'.encode()
    assert client.post("/tasks", content=body, headers=headers).status_code == 201


def test_labels_come_back_exactly_as_written(client):
    label = ' =猫 {"<b>"}\\ '
    task = client.new_task([{"id": label, "name": "tabby_cat"}, "rocket"])
    assert client.classify(task, [jpeg("cat")])["results"][0]["label"] == label


def test_new_classes_keep_the_prompt_and_the_buffer(client):
    task, probe = client.new_task(method="upl"), [jpeg("cat")]
    learned = client.teach(task, stream(10))
    before = client.tops(task, probe)[0]
    client.ok("PATCH", f"/tasks/{task}", json={"frozen": True})
    changed = client.ok("PATCH", f"/tasks/{task}", json={"classes": CLASSES[::-1]})
    assert changed["version"] == learned["version"] + 1
    assert client.tops(task, probe)[0] == pytest.approx(before, abs=1e-3)

    client.ok("PATCH", f"/tasks/{task}", json={"classes": ["cat", "spacecraft"], "frozen": False})
    relearned = client.adapt(task)
    assert relearned["version"] == changed["version"] + 2
    assert relearned["buffer"]["size"] == 10
    assert set(relearned["buffer"]["per_class"]) == {"cat", "spacecraft"}


def test_a_refused_change_changes_nothing(client):
    task = client.new_task()
    before = client.task(task)
    for body in ({"classes": ["a", "A"], "frozen": True}, {"options": {"typo": 1}}):
        assert client.patch(f"/tasks/{task}", json=body).status_code == 422
    assert client.task(task) == before


def test_a_frozen_task_answers_but_takes_nothing(client):
    task = client.new_task(method="upl")
    learned = client.teach(task, stream(5))
    client.ok("PATCH", f"/tasks/{task}", json={"frozen": True})
    assert client.teach(task, stream(5, start=5)) == learned | {"frozen": True}
    client.ok("PATCH", f"/tasks/{task}", json={"frozen": False})
    assert client.teach(task, stream(5, start=5))["version"] == learned["version"] + 1


def test_reset_goes_back_to_zero_shot_under_a_new_version(client):
    task, probe = client.new_task(), [jpeg("coffee", seed=99)]
    plain = client.tops(task, probe)
    learned = client.teach(task, stream(10))
    reset = client.ok("POST", f"/tasks/{task}/reset")
    assert (reset["version"], reset["buffer"]["size"]) == (learned["version"] + 1, 0)
    assert client.adapt(task)["version"] == reset["version"]
    assert client.tops(task, probe) == plain


def test_a_deleted_tasks_id_starts_afresh(client):
    task = client.new_task(method="upl")
    client.teach(task, stream(5))
    client.snapshot(task, "old")
    assert client.delete(f"/tasks/{task}").status_code == 204
    assert f'task="{task}"' not in client.get("/metrics").text
    client.new_task(["rocket", "boat"], id=task)
    assert client.ok("GET", f"/tasks/{task}/snapshots") == {"snapshots": []}
    assert client.tops(task, [jpeg("rocket")])[0].keys() == {"rocket", "boat"}


@pytest.mark.parametrize(
    "request_line",
    ["GET ", "DELETE ", "POST /adapt", "POST /reset", "GET /snapshots", "GET /snapshots/s",
     "PUT /snapshots/s", "POST /snapshots/s/restore", "GET /examples", "DELETE /images/i"],
)  # fmt: skip
def test_every_route_knows_an_unknown_task(client, request_line):
    method, _, path = request_line.partition(" ")
    assert error_of(client.request(method, f"/tasks/nobody{path}")) == (404, "task_not_found")
