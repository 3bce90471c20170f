"""A refusal is in the service's own words, whichever check made it."""

import pytest

from tests.support.servers import serving
from tests.support.stand_ins import CODES, standing_in


@pytest.fixture(scope="module")
def server():
    with standing_in() as backbone, serving([backbone], data_dir=None) as server:
        server.new_task(CODES, id="t")
        yield server


@pytest.mark.parametrize(
    ("request_line", "body", "message"),
    [
        ("POST /tasks", {"classes": []}, "classes: give at least 1"),
        ("POST /tasks", {"classes": "cat"}, "classes: give a list, in [ ]"),
        ("POST /tasks", {"classes": ["x" * 201]}, "classes.0.name: use at most 200 characters"),
        ("PATCH /tasks/t", {"options": {"pace": 0}}, "options.pace: give a number above 0"),
        ("PATCH /tasks/t", {"options": {"buffer_size": 1e6}}, "give 65,536 or less"),
        ("PATCH /tasks/t", {"frozen": "perhaps"}, "frozen: give true or false"),
        ("POST /tasks/t/feedback", {"image_id": "a"}, "label: this is needed"),
        (
            "POST /tasks/t/feedback",
            [{"image_id": "a", "label": 1}],
            "0.label: give text, in quotes",
        ),
        ("POST /tasks/t/feedback", [], "body: give at least 1"),
        ("GET /tasks/t/suggestions?n=many", None, "n: give a whole number"),
        ("GET /tasks/t/suggestions?purpose=x", None, "choose 'teach', 'measure' or 'recheck'"),
        ("GET /tasks/t/images?before=x", None, "give the `next` of the page before"),
        ("GET /tasks/t/images?label=Z0", None, "The ids begin ['A7', 'B2', 'C9']."),
    ],
)
def test_a_refusal_says_what_to_send(server, request_line, body, message):
    response = server.request(*request_line.split(), json=body)
    assert response.status_code == 422 and response.json()["error"]["message"].endswith(message)
