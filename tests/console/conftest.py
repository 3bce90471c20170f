import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.cluster import Cluster
from tests.support.console import KEY, PATIENCE, sign_in
from tests.support.servers import Client

NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="package")
def playwright():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def browser(playwright):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.chromium.launch(executable_path=chromium, args=NO_BACKGROUND_TRAFFIC) as it:
        yield it


@pytest.fixture(scope="package")
def process(tmp_path_factory):
    """A server with a key, around the stand-in model, which tells colours apart once taught."""
    with Cluster(tmp_path_factory.mktemp("console"), redis=False) as cluster:
        yield cluster.start("serve", api_key=KEY)


@pytest.fixture
def server(process):
    with Client(process.client.url, KEY) as client:
        yield client.wait_until_ready()
        for task in client.ok("GET", "/tasks")["tasks"]:
            client.ok("DELETE", f"/tasks/{task['id']}")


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


@pytest.fixture
def open_task(page, server):
    """Makes a task through the API, sends it `images`, and signs in to one of its pages."""

    def open_it(at="images", images=(), classes=("red", "blue"), **fields):
        task = server.new_task(list(classes), **fields)
        if images:
            server.teach(task, images)
        sign_in(page, f"/#{task}/{at}")
        expect(page.get_by_role("heading", level=1)).to_have_text(task)
        return task

    return open_it
