"""Classes and snapshots."""

from playwright.sync_api import expect

from tests.support.console import add_examples, button, dialog, labels, swatches


def test_classes_are_added_renamed_removed_and_merged(page, server, open_task):
    task = open_task("classes")
    add_examples(server, task, swatches(3))
    rows = page.locator(".rows li > :first-child")

    button(page, "Add classes").click()
    dialog(page).get_by_label("Classes").fill("green, grey")
    button(dialog(page), "Add").click()
    button(page, "Edit red").click()
    page.get_by_label("Name", exact=True).fill("R1")
    page.get_by_label("In plain words").fill("crimson")
    button(page, "Save").click()
    expect(rows).to_have_text(["R1crimson2 labels", "blue1 label", "green0 labels", "grey0 labels"])

    button(page, "Remove blue").click()
    button(dialog(page), "Remove").click()
    expect(rows.first).to_contain_text("blue1 label set aside")
    for old, new in (("blue", "grey"), ("R1", "green")):
        button(page, f"Merge {old}").click()
        button(dialog(page), new).click()
        button(dialog(page), "Merge").click()
    expect(rows).to_have_text(["green2 labels", "grey1 label"])
    assert sorted(labels(server, task)) == ["green", "green", "grey"]

    button(page, "Edit template").click()
    dialog(page).get_by_label("Template").fill("a {} wall\nsome {} paint")
    button(page, "Save").click()
    expect(page.get_by_text("some {} paint")).to_be_visible()
    assert server.task(task)["template"] == ["a {} wall", "some {} paint"]


def test_a_snapshot_travels_to_another_task(page, server, open_task, tmp_path):
    other, task = server.new_task(["cat", "dog"]), open_task("snapshots")
    add_examples(server, task, swatches(2))
    page.get_by_label("Snapshot name").fill("good")
    button(page, "Take snapshot").click()
    with page.expect_download() as download:
        button(page, "Download good").click()
    download.value.save_as(file := tmp_path / download.value.suggested_filename)
    assert file.read_bytes() == server.get(f"/tasks/{task}/snapshots/good").content

    page.goto(f"/#{other}/snapshots")
    expect(page.get_by_text("There are none yet.")).to_be_visible()
    button(page, "Import a file…").click()
    page.get_by_label("File", exact=True).set_input_files(file)
    button(page, "Import").click()
    button(page, f"Restore {task}-good").click()
    button(dialog(page), "Restore").click()
    expect(page.get_by_text("Restored. To undo that")).to_be_visible()
    assert sorted(labels(server, other)) == ["blue", "red"]

    button(page, f"Delete {task}-good").click()
    button(dialog(page), "Delete").click()
    expect(page.locator(".rows small")).to_contain_text(["Backup of version"])


def test_a_failed_restore_is_told_beside_its_row(page, server, open_task):
    task = open_task("snapshots")
    for number in range(15):
        server.ok("POST", f"/tasks/{task}/snapshots", json={"name": f"s{number}"})
    expect(rows := page.locator(".rows li")).to_have_count(15)
    refusal = {"error": {"code": "snapshot_mismatch", "message": "It is of another model."}}
    page.route("**/restore?*", lambda route: route.fulfill(status=409, json=refusal))
    rows.last.get_by_text("Restore").click()
    button(dialog(page), "Restore").click()
    expect(rows.last.get_by_text("It is of another model.")).to_be_in_viewport(ratio=1)
