import re

from playwright.sync_api import expect

from tests.support.photos import CLASSES, jpeg


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def card(page, filename):
    return page.locator(".card").filter(has=page.get_by_text(filename, exact=True))


def send(page, **images):
    files = [{"name": n, "mimeType": "image/jpeg", "buffer": data} for n, data in images.items()]
    page.locator("#files").set_input_files(files)


def labels(server, task):
    return [example["label"] for example in server.ok("GET", f"/tasks/{task}/examples")["examples"]]


def test_the_whole_flow(page, server, tmp_path):
    page.goto("/")
    page.get_by_label("API key").fill("wrong")
    button(page, "Continue").click()
    expect(page.get_by_text("did not accept that key")).to_be_visible()
    page.get_by_label("API key").fill(server.headers["Authorization"].removeprefix("Bearer "))
    button(page, "Continue").click()

    button(page, "Create a task").click()
    page.get_by_label("Name", exact=True).fill("photos")
    page.get_by_role("textbox", name="Classes").fill("cat\ncat")
    page.get_by_text("Method and model").click()
    page.get_by_label("Method").fill("upl")
    button(page, "Create").click()
    expect(page.locator("#create .error")).to_contain_text("'cat' is listed 2 times")
    page.get_by_role("textbox", name="Classes").fill("\t".join(CLASSES))  # a spreadsheet's row
    button(page, "Create").click()
    expect(page.locator("#task-facts")).to_contain_text("Version 0 · 0 images seen")

    (folder := tmp_path / "photos" / "inner").mkdir(parents=True)
    for name in CLASSES:
        (folder / f"{name}.jpg").write_bytes(jpeg(name))
    (folder / "@eaDir").mkdir()
    (folder / "@eaDir" / "cat.jpg").write_bytes(jpeg("rocket"))
    (folder / "half.jpg").write_bytes(jpeg("cat")[:3000])
    (folder / "notes.txt").write_text("no image")
    page.locator("#folder").set_input_files(folder.parent)
    for name in CLASSES:
        expect(card(page, f"{name}.jpg").locator("dd[title]")).to_have_text([name, name])
    expect(card(page, "cat.jpg").locator("img")).to_have_js_property("naturalWidth", 451)
    expect(page.locator(".mix li")).to_have_text([f"{name}1" for name in sorted(CLASSES)])
    expect(page.locator(".plot polyline")).to_have_count(2)
    page.get_by_label("Failed").check()
    expect(page.locator(".card")).to_have_text(["half.jpgThe file ends before the image does."])
    page.get_by_label("All").check()

    button(page, "Label cat.jpg as cat").click()
    expect(card(page, "cat.jpg").locator("mark")).to_have_text("You: cat")
    assert labels(server, "photos") == ["cat"]
    server.adapt("photos")
    button(page, "Freeze").click()
    expect(page.locator("#task-state")).to_have_text("Frozen")
    version = server.task("photos")["version"]
    button(page, f"Answer again with version {version}").click()
    (scores,) = server.tops("photos", [jpeg("rocket")])
    shown = card(page, "rocket.jpg").locator(".adapted progress")
    expect(shown).to_have_js_property("value", scores["rocket"])

    button(page, "Snapshots").click()
    page.get_by_label("Snapshot name").fill("good")
    button(page, "Take snapshot").click()
    with page.expect_download() as download:
        button(page, "Download good").click()
    assert download.value.suggested_filename == "photos-good.safetensors"
    assert download.value.path().read_bytes() == server.get("/tasks/photos/snapshots/good").content
    button(page, "Close").click()

    button(page, "Reset").click()
    button(page.locator("#confirm"), "Reset").click()
    expect(page.locator("#task-facts")).to_contain_text(f"Version {version + 1}")
    assert server.tops("photos", [jpeg("rocket")]) != [scores]
    button(page, "Snapshots").click()
    button(page, "Restore good").click()
    button(page.locator("#confirm"), "Restore").click()
    expect(page.locator("#task-facts")).to_contain_text(f"Version {version + 2}")
    assert server.tops("photos", [jpeg("rocket")]) == [scores]

    button(page, "Delete").click()
    page.keyboard.press("Escape")
    assert server.task("photos")["frozen"]
    button(page, "Delete").click()
    button(page.locator("#confirm"), "Delete").click()
    expect(button(page, "Create a task")).to_be_visible()


def test_a_dropped_folder_is_read(page, open_task, tmp_path):
    open_task()
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/cat.jpg").write_bytes(jpeg("cat"))
    (tmp_path / "._cat.jpg").write_bytes(b"what macOS leaves behind")
    browser = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": step, "x": 600, "y": 400, "data": data})
    expect(page.locator(".card figcaption")).to_have_text(["cat.jpg"])


def test_a_label_by_keyboard_for_an_image_that_the_task_does_not_hold(page, server, open_task):
    task = open_task()  # zero-shot keeps no images, so the console must send the file again
    send(page, a=jpeg("cat"))
    button(page, "Label a as cat").focus()
    for key in ("Tab", "Tab", "Enter", "r", "o", "c", "k", "Enter"):
        page.keyboard.press(key)
    expect(card(page, "a").locator("mark")).to_have_text("You: rocket")
    expect(button(page, "Choose another label for a")).to_be_focused()
    assert labels(server, task) == ["rocket"]

    page.keyboard.press("Enter")
    button(page, "None of these").click()
    expect(card(page, "a").locator("mark")).to_have_text("You: none of these")
    assert labels(server, task) == [None]


def test_users_text_stays_text_and_fits_a_dark_phone(page, open_task):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    markup = "<b>bold</b><img src=x>" + "w" * 100
    open_task(id="t" * 64, classes=[{"id": markup, "name": "cat"}, "rocket"])
    send(page, **{"<i>cat.jpg": jpeg("cat")})

    expect(card(page, "<i>cat.jpg").locator(".adapted dd[title]")).to_have_text(markup)
    expect(page.locator("b, i, img[src=x]")).to_have_count(0)
    expect(page.locator("html")).to_have_js_property("scrollWidth", 360)
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 23)")


def test_images_outlast_a_busy_or_absent_server(page, open_task):
    open_task()
    page.route("**/classify", lambda route: route.abort(), times=1)
    send(page, a=jpeg("cat"))
    expect(card(page, "a")).to_contain_text("The server cannot be reached.")
    page.route("**/classify", lambda route: route.fulfill(status=429), times=1)
    button(page, "Send again").click()
    expect(page.locator(".card dd[title]")).to_have_text(["cat", "cat"])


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
