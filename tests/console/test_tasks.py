"""Getting in, making a task, and acting on the right one."""

import os
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.support.console import (
    KEY,
    add_examples,
    as_files,
    button,
    card,
    choose,
    dialog,
    labels,
    link,
    panel,
    sign_in,
    swatch,
    swatches,
)


def test_a_wrong_key_is_refused_and_a_right_one_can_be_forgotten(page):
    page.goto("/")
    page.get_by_label("API key").fill("wrong")
    button(page, "Continue").click()
    expect(page.get_by_text("did not accept that key")).to_be_visible()
    page.get_by_label("API key").fill(KEY)
    button(page, "Continue").click()
    button(page, "Forget key").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_pasted_classes_are_shown_before_the_task_is_made(page, server):
    sign_in(page, "/")
    button(page, "Create a task").click()
    page.get_by_label("Name", exact=True).fill("waste")
    for text, meant in {
        "glass, paper,\nmetal, card": ["glass", "paper", "metal", "card"],
        "glass\tpaper": ["glass", "paper"],
        "glass; paper, torn; metal": ["glass", "paper, torn", "metal"],
    }.items():
        page.get_by_label("Classes").fill(text)
        expect(page.locator(".chips li")).to_have_text(meant)
    button(page, "Create").click()
    expect(panel(page, "Next step")).to_contain_text("Send images")
    assert [entry["id"] for entry in server.task("waste")["classes"]] == meant


def test_a_form_is_refused_in_plain_words(page):
    sign_in(page, "/")
    button(page, "Create a task").click()
    for name, classes, message in [
        ("my task", "cat", "^A name has up to 64 letters"),
        ("pets", " ", r"^List at least one class\.$"),
        ("pets", "cat\ncat", r"^'cat' is listed 2 times\.$"),
        ("pets", "cat\n" + "g" * 201, r"^Use at most 200 characters\.$"),
    ]:
        page.get_by_label("Name", exact=True).fill(name)
        page.get_by_label("Classes").fill(classes)
        button(page, "Create").click()
        expect(dialog(page).get_by_role("alert")).to_have_text(re.compile(message))


def test_going_back_closes_the_picker_so_no_label_reaches_another_task(page, server, open_task):
    other = open_task(images=[swatch("red")])
    server.teach(task := server.new_task(["red", "blue"]), [swatch("blue")])
    page.goto(f"/#{task}")
    expect(page.get_by_role("heading", level=1)).to_have_text(task)
    button(page, "Other label for 0.jpg").click()
    expect(dialog(page)).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text(other)
    expect(dialog(page)).to_have_count(0)

    page.go_forward()
    expect(page.get_by_role("heading", level=1)).to_have_text(task)
    button(page, "Other label for 0.jpg").click()
    button(dialog(page), "blue").click()
    expect(card(page, "0.jpg")).to_contain_text("Label: blue")
    assert (labels(server, task), labels(server, other)) == (["blue"], [])


@pytest.mark.parametrize("name", ["absent", ".."])
def test_a_link_to_a_missing_task_opens_no_other(page, server, name):
    server.new_task()
    sign_in(page, "/")
    expect(button(page, "New task")).to_be_visible()
    page.goto(f"/#{name}")
    expect(page.get_by_role("heading", level=1)).to_have_text("No such task")


def test_files_chosen_while_the_task_is_deleted_teach_no_other(page, server, open_task):
    other, task = server.new_task(), open_task()
    with page.expect_file_chooser() as chooser:
        button(page, "Choose images").click()
    server.ok("DELETE", f"/tasks/{task}")
    expect(page.get_by_role("heading", level=1)).to_have_text("No such task")
    with page.expect_response("**/classify") as sent:
        chooser.value.set_files(as_files(swatches(2)))
    assert (sent.value.status, server.task(other)["images_seen"]) == (404, 0)


def test_filters_and_errors_stay_with_their_task(page, server, open_task):
    other, _ = server.new_task(), open_task(images=[swatch("red")])
    page.get_by_label("Unsure").check()
    choose(page, as_files({"broken.png": b"no image"}))
    page.route("**/tasks/*", lambda r: r.abort() if r.request.method == "PATCH" else r.fallback())
    button(page, "Freeze").click()
    problems = page.locator(".error:visible")
    expect(problems).to_have_text(["The server cannot be reached.", "1 file failed"])

    link(page, "Tasks").click()
    link(page, other).click()
    expect(page.get_by_label("All", exact=True)).to_be_checked()
    expect(problems).to_have_count(0)


def test_a_double_click_freezes_once(page, server, open_task):
    task, changes = open_task(), []
    page.on("request", lambda sent: sent.method == "PATCH" and changes.append(sent.post_data_json))
    button(page, "Freeze").click()
    button(page, "Unfreeze").hover()  # as if the server had answered between the two clicks
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(panel(page, "Next step")).to_contain_text("The task is frozen")
    assert (changes, server.task(task)["frozen"]) == ([{"frozen": True}], True)


def test_reset_does_what_its_dialog_says(page, server, open_task):
    task = open_task(images=swatches(6).values())
    add_examples(server, task, swatches(2, start=6))
    expect(page.locator(".card")).to_have_count(8)
    button(page, "Reset").click()
    expect(dialog(page)).to_contain_text("keeps your 2 labels and learns from them again at once")
    button(dialog(page), "Reset").click()
    page.mouse.move(0, 0)
    expect(page.locator(".card")).to_have_count(2)
    expect(panel(page, "Answers given")).to_contain_text("0 so far")
    assert sorted(labels(server, task)) == ["blue", "red"]


def test_deleting_asks_first(page, server, open_task):
    task = open_task()
    button(page, "Delete").click()
    page.keyboard.press("Escape")
    expect(button(page, "Delete")).to_be_focused()
    assert server.task(task)
    button(page, "Delete").click()
    button(dialog(page), "Delete").click()
    expect(button(page, "Create a task")).to_be_visible()


def test_a_paused_server_is_noticed_and_so_is_its_return(page, process, open_task):
    open_task()
    expect(page.get_by_text("Up to date")).to_be_visible()
    os.kill(process.pid, signal.SIGSTOP)
    try:
        expect(page.get_by_text("The server is not answering.")).to_be_visible()
        expect(page.locator("#server")).to_have_text("Not ready")
        expect(page.get_by_text("Up to date")).to_be_hidden()
    finally:
        os.kill(process.pid, signal.SIGCONT)
    expect(page.get_by_text("Up to date")).to_be_visible()


def test_a_page_that_cannot_load_says_so_and_recovers(page):
    page.route("**/tasks", lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>"))
    page.goto("/")
    expect(page.get_by_text("The server answered 502.")).to_be_visible()
    page.unroute("**/tasks")
    expect(page.get_by_label("API key")).to_be_visible()


def test_the_api_reference_needs_no_key_and_no_other_host(page):
    page.goto("/docs")
    expect(page.locator(".opblock-summary-path").filter(has_text="/classify")).to_be_visible()


def test_the_policy_allows_nothing_inline_or_foreign(server):
    for path in ("/", "/static/index.html"):
        policy = server.get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and not re.search(r"unsafe|\*|http", policy)
