"""The main path in Firefox, which Playwright drives as it is installed, by WebDriver BiDi."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.support.console import (
    PATIENCE,
    button,
    choose,
    dialog,
    labels,
    link,
    sign_in,
    swatches,
)

# Playwright's profile turns off updates and telemetry. The test needs no host's name either.
NO_BACKGROUND_TRAFFIC = {"network.dns.disabled": True, "network.trr.mode": 5}


@pytest.fixture
def firefox(playwright):
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs firefox on PATH")
    with playwright.firefox.launch(
        channel="moz-firefox", executable_path=path, firefox_user_prefs=NO_BACKGROUND_TRAFFIC
    ) as browser:
        yield browser


def test_a_task_is_made_sent_images_and_taught(firefox, server, tmp_path):
    page, faults = firefox.new_page(), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", lambda error: faults.append(error))
    sign_in(page, server.url)
    button(page, "Create a task").click()
    page.get_by_label("Name", exact=True).fill("colours")
    page.get_by_label("Classes").fill("red; blue")
    button(dialog(page), "Create").click()

    for name, data in swatches(2).items():
        (tmp_path / name).write_bytes(data)
    choose(page, sorted(tmp_path.iterdir()))
    expect(page.locator(".card img")).to_have_count(2)
    expect(page.locator(".card img").first).not_to_have_js_property("naturalWidth", 0)
    link(page, "Label").click()
    expect(page.get_by_text("Image 1 of 2")).to_be_visible()
    page.keyboard.type("12")
    expect(page.get_by_text("2 labels saved")).to_be_visible()
    assert (sorted(labels(server, "colours")), faults) == (["blue", "red"], [])
