import pytest
from playwright.sync_api import expect

from tests.support.console import (
    as_files,
    button,
    card,
    choose,
    labels,
    link,
    panel,
    swatch,
    swatches,
)

BATCH = 16


@pytest.fixture
def folder(tmp_path):
    """A batch of images, and four more."""
    for name, data in swatches(BATCH + 4).items():
        (tmp_path / name).write_bytes(data)
    return tmp_path


def start_upload(page, folder):
    """Lets the first batch through, and returns the second's route, on hold."""
    routes = []

    def hold_the_second(route):
        routes.append(route)
        if len(routes) != 2:
            route.fallback()

    page.route("**/classify", hold_the_second)
    choose(page, sorted(folder.iterdir()))
    expect(panel(page, "Add images")).to_contain_text(f"Sent {BATCH} of")
    while len(routes) < 2:
        page.wait_for_timeout(20)
    return routes[1]


def test_a_folder_is_sent_without_junk_and_each_failure_is_named(page, open_task, tmp_path):
    open_task()
    (tmp_path / "inner/@eaDir").mkdir(parents=True)
    (tmp_path / "inner/red.png").write_bytes(swatch("red"))
    (tmp_path / "inner/@eaDir/small.png").write_bytes(swatch("blue"))
    (tmp_path / "half.png").write_bytes(swatch("blue")[:500])
    (tmp_path / "manual.pdf").write_bytes(b"%PDF-1.7")
    page.locator("[webkitdirectory]").set_input_files(tmp_path)
    expect(page.locator(".failures li")).to_have_text(
        [
            f"{tmp_path.name}/manual.pdf It is not an image.",
            f"{tmp_path.name}/half.png The file ends before the image does.",
        ]
    )
    expect(page.locator(".card .filename")).to_have_text(["red.png"])
    expect(page.locator(".card img")).not_to_have_js_property("naturalWidth", 0)


def test_a_dropped_folder_is_read(page, open_task, tmp_path):
    open_task()
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/red.png").write_bytes(swatch("red"))
    (tmp_path / "._red.png").write_bytes(b"what macOS leaves behind")
    browser = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": step, "x": 600, "y": 100, "data": data})
    expect(page.locator(".card .filename")).to_have_text(["red.png"])
    expect(page.locator(".failures")).to_have_count(0)


def test_a_photo_sent_twice_has_one_card_and_one_label(page, server, open_task):
    task = open_task()
    choose(page, as_files({"a.png": swatch("red")}))
    card(page, "a.png").get_by_text("Right").click()
    expect(page.locator(".tag")).to_be_visible()
    page.mouse.move(0, 0)
    choose(page, as_files({"copy.png": swatch("red")}))
    expect(page.locator(".card .filename")).to_have_text(["copy.png"])
    expect(page.locator(".tag")).to_be_visible()
    assert len(labels(server, task)) == 1


def test_the_card_under_the_pointer_stays_during_an_upload(page, open_task, folder):
    open_task()
    second_batch = start_upload(page, folder)
    expect(page.locator(".card")).to_have_count(BATCH)
    aimed_at = page.locator(".card").first.get_by_text("Right")
    aimed_at.hover()
    before = aimed_at.get_attribute("aria-label"), aimed_at.bounding_box()

    second_batch.fallback()
    expect(panel(page, "Add images")).to_contain_text(f"Sent {BATCH + 4} images")
    expect(button(page, "Show 4 new images")).to_be_visible()
    assert (aimed_at.get_attribute("aria-label"), aimed_at.bounding_box()) == before
    page.mouse.move(0, 0)
    expect(page.locator(".card")).to_have_count(BATCH + 4)


def test_a_stopped_upload_goes_on_and_a_renamed_file_fails_alone(page, server, open_task, folder):
    task = open_task()
    start_upload(page, folder)
    button(page, "Stop").click()
    expect(panel(page, "Add images")).to_contain_text("Stopped, with 4 files not sent.")
    sent = {image["filename"] for image in server.ok("GET", f"/tasks/{task}/images")["images"]}
    unsent = next(path for path in folder.iterdir() if path.name not in sent)
    unsent.rename(folder / "renamed.png")

    button(page, "Go on").click()
    expect(panel(page, "Add images")).to_contain_text(f"Sent {BATCH + 3} images")
    expect(page.locator(".failures li")).to_contain_text([f"{unsent.name} It was moved, renamed"])


def test_a_reload_warns_and_then_only_the_rest_is_sent(page, server, open_task, folder):
    task, warnings = open_task(), []
    start_upload(page, folder)
    page.on("dialog", lambda warning: (warnings.append(warning.type), warning.accept()))
    page.reload()
    expect(panel(page, "Add images")).to_contain_text("A reload left 4 files unsent.")
    assert warnings == ["beforeunload"]

    choose(page, sorted(folder.iterdir()))
    expect(panel(page, "Add images")).to_contain_text(f"Sent {BATCH + 4} images")
    assert server.ok("GET", f"/tasks/{task}/stats")["answers"] == BATCH + 4


def test_an_upload_keeps_to_its_task_while_another_is_open(page, server, open_task, folder):
    other, task = server.new_task(), open_task()
    second_batch = start_upload(page, folder)
    link(page, "Tasks").click()
    link(page, other).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(other)
    with page.expect_response("**/classify"):
        second_batch.fallback()
    assert [server.adapt(each)["images_seen"] for each in (task, other)] == [BATCH + 4, 0]


def test_images_outlast_a_busy_or_absent_server(page, open_task):
    open_task()
    page.route("**/classify", lambda route: route.abort(), times=1)
    choose(page, as_files(swatches(1)))
    expect(panel(page, "Add images")).to_contain_text("The server cannot be reached.")
    page.route("**/classify", lambda route: route.fulfill(status=429), times=1)
    button(page, "Go on").click()
    expect(page.locator(".card")).to_have_count(1)
