import json
import re

import pytest
from pydantic import TypeAdapter

from clipshift.service.api import schema


@pytest.fixture(scope="module")
def document(client):
    return client.ok("GET", "/openapi.json")


@pytest.fixture(scope="module")
def operations(document):
    return [operation for path in document["paths"].values() for operation in path.values()]


def test_every_reference_resolves(document):
    named = set(re.findall(r'"\$ref": "#/components/schemas/([^"]+)"', json.dumps(document)))
    assert named == set(document["components"]["schemas"])


def test_operations_have_names_for_a_generated_client(operations):
    names = [operation["operationId"] for operation in operations]
    assert len(set(names)) == len(names) and {"classify", "create_task"} <= set(names)


def test_every_failure_is_typed(operations):
    for operation in operations:
        failures = [reply for status, reply in operation["responses"].items() if int(status) >= 400]
        kinds = {reply["content"]["application/json"]["schema"]["$ref"] for reply in failures}
        assert kinds == {"#/components/schemas/Failure"}, operation["operationId"]


def test_every_json_body_has_an_example_and_every_example_is_valid(document, operations):
    schemas = document["components"]["schemas"]
    for operation in operations:
        if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
            first = body["schema"].get("oneOf", [body["schema"]])[0]
            assert schemas[first["$ref"].rpartition("/")[2]]["examples"]
    for name, described in schemas.items():
        for example in described.get("examples", []):
            TypeAdapter(getattr(schema, name)).validate_python(example)


def test_the_form_names_what_it_requires(document):
    form = document["paths"]["/classify"]["post"]["requestBody"]["content"]["multipart/form-data"]
    assert form["schema"]["required"] == ["task", "images"]


def test_a_client_may_send_back_every_default(document, client):
    def defaults(name):
        fields = document["components"]["schemas"][name]["properties"]
        return {field: about["default"] for field, about in fields.items() if "default" in about}

    classes = [defaults("ClassSpec") | {"name": name} for name in ("cat", "dog")]
    assert client.post("/tasks", json=defaults("NewTask") | {"classes": classes}).status_code == 201
