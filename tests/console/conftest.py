import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import serving

KEY = "console-key"
PATIENCE = 120_000  # ms; only a failure waits this long
NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=NO_BACKGROUND_TRAFFIC)


@pytest.fixture(scope="module")
def server(backbone, tmp_path_factory):
    """Its own, since the console shows every task, and with a key."""
    with serving([backbone], data_dir=tmp_path_factory.mktemp("data"), api_key=[KEY]) as server:
        yield server


@pytest.fixture
def page(browser, server):
    """Fails the test on a script error, a policy violation or a request to another host."""
    faults = []
    with browser.new_context(base_url=server.url) as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        own = (f"{server.url}/", "blob:", "data:")
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        yield page
    # Chromium logs each refused request, and the tests provoke those.
    assert not [fault for fault in faults if "Failed to load resource" not in str(fault)]
    for task in server.ok("GET", "/tasks")["tasks"]:
        server.ok("DELETE", f"/tasks/{task['id']}")


@pytest.fixture
def open_task(page, server):
    """Makes a task through the API, and signs in to it."""

    def open_it(**fields):
        task = server.new_task(**{"method": "zero_shot"} | fields)
        page.goto(f"/#{task}")
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")
        expect(page.locator("#task-id")).to_have_text(task)
        return task

    return open_it
