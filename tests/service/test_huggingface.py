import base64
import json
import shutil
import subprocess

import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

from tests.support.photos import CLASSES, jpeg
from tests.support.servers import error_of

CAT = jpeg("cat")


def ask(url, labels, image=CAT, **options):
    # A token of its own, or the client would send the developer's.
    with InferenceClient(url, token="unused") as hf:
        answers = hf.zero_shot_image_classification(image, labels, **options)
    return {answer.label: answer.score for answer in answers}


@pytest.mark.parametrize("template", [None, "a sketch of a {}"])
def test_the_stateless_route_is_plain_zero_shot(client, template):
    labels = ["dog", "tiger", "cat", "fox", "lynx", "rocket"]
    task = client.new_task(
        labels, method="zero_shot", template=template or "This is a photo of {}."
    )
    tasks = client.ok("GET", "/tasks")["tasks"]
    scores = ask(f"{client.url}/hf", labels, hypothesis_template=template)

    assert next(iter(scores)) == "cat"
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    assert scores == pytest.approx(client.tops(task, [CAT], top_k=6)[0], abs=1e-4)
    assert len(client.ok("GET", "/tasks")["tasks"]) == len(tasks)


IN_JAVASCRIPT = """
const { InferenceClient } = require("@huggingface/inference");
const [endpointUrl, ...candidate_labels] = process.argv.slice(1);
const inputs = new Blob([require("fs").readFileSync(0)]);
new InferenceClient("unused")
  .zeroShotImageClassification({ endpointUrl, inputs, parameters: { candidate_labels } })
  .then((answers) => console.log(JSON.stringify(answers)));
"""


@pytest.mark.parametrize("route", ["/hf", "/tasks/{}/hf"])
def test_the_javascript_client_gets_the_same_answers(client, route):
    installed = ["node", "-e", "require('@huggingface/inference')"]
    if not shutil.which("node") or subprocess.run(installed, capture_output=True).returncode:
        pytest.skip("needs node, with @huggingface/inference on NODE_PATH")
    url = client.url + route.format(client.new_task(method="zero_shot"))
    printed = subprocess.check_output(["node", "-e", IN_JAVASCRIPT, url, *CLASSES], input=CAT)
    scores = {answer["label"]: answer["score"] for answer in json.loads(printed)}
    assert scores == pytest.approx(ask(url, CLASSES), abs=1e-5)


def test_a_task_answers_and_learns(client):
    task = client.new_task(method="upl")
    (before,) = client.tops(task, [CAT])
    assert ask(f"{client.url}/tasks/{task}/hf", CLASSES) == pytest.approx(before, abs=1e-5)
    assert client.adapt(task)["buffer"]["per_class"]["cat"] == 1


def test_labels_may_be_some_of_the_tasks_by_id_or_name(client):
    classes = [{"id": "c1", "name": "cat"}, {"id": "c2", "name": "tiger"}, "fox"]
    task = client.new_task(classes, method="zero_shot")
    (full,) = client.tops(task, [CAT])
    share = full["c2"] / (full["c2"] + full["fox"])
    scores = ask(f"{client.url}/tasks/{task}/hf", ["tiger", "fox"])
    assert scores == pytest.approx({"tiger": share, "fox": 1 - share}, abs=1e-5)

    body = {"inputs": base64.b64encode(CAT).decode(), "options": {"wait_for_model": True}}
    everything = client.ok("POST", f"/tasks/{task}/hf", json=body)
    assert {each["label"]: each["score"] for each in everything} == full


def test_the_client_shows_why_it_was_refused(client):
    task = client.new_task(method="zero_shot")
    with pytest.raises(HfHubHTTPError, match="no class 'dog'"):
        ask(f"{client.url}/tasks/{task}/hf", ["cat", "dog"])
    assert client.task(task)["images_seen"] == 0
    with pytest.raises(HfHubHTTPError, match="not an image"):
        ask(f"{client.url}/hf", CLASSES, b"text")
    with pytest.raises(HfHubHTTPError, match="runs only ViT-B-32"):
        ask(f"{client.url}/hf?model=RN50", CLASSES)


@pytest.mark.parametrize("labels", [None, [], ["cat", "cat"], ["cat", "1" * 100]])
def test_bad_labels_are_refused(client, labels):
    body = {"inputs": base64.b64encode(CAT).decode(), "parameters": {"candidate_labels": labels}}
    assert error_of(client.post("/hf", json=body)) == (422, "invalid_request")
