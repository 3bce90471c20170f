"""The forms of /docs, sent with their defaults."""

import pytest

from tests.support.photos import noise

PHOTO = {"name": "a.png", "mimeType": "image/png", "buffer": noise(0)}


@pytest.mark.parametrize("operation", ["classify-classify", "labels-add_examples"])
def test_a_photo_sent_with_the_defaults_gets_an_answer(page, server, operation):
    server.new_task(["cat", "dog"], id="pets", method="zero_shot")
    page.set_extra_http_headers({"Authorization": server.headers["Authorization"]})
    page.goto("/docs")
    form = page.locator(f"#operations-{operation}")
    form.locator(".opblock-summary-control").click()
    form.get_by_role("button", name="Try it out").click()
    form.get_by_label("Request content type").select_option("multipart/form-data")
    if "examples" in operation:
        form.get_by_placeholder("task_id").fill("pets")
    form.locator("input[type=file]").set_input_files(PHOTO)
    with page.expect_response(lambda response: response.request.method == "POST") as sent:
        form.get_by_role("button", name="Execute").click()
    assert sent.value.status == 200, sent.value.text()
    assert [result["filename"] for result in sent.value.json()["results"]] == ["a.png"]
