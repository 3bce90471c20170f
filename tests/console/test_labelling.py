"""From class names to a measured accuracy."""

import re

from playwright.sync_api import expect

from tests.support.console import (
    add_examples,
    as_files,
    button,
    choose,
    labels,
    link,
    panel,
    swatch,
    swatches,
)

KEYS = {"red": "1", "blue": "2"}


def label_round(page, size):
    for place in range(1, size + 1):
        expect(page.get_by_text(f"Image {place} of {size}")).to_be_visible()
        page.keyboard.press(KEYS[page.locator("figcaption").inner_text().split("-")[0]])
    expect(page.get_by_text(f"{size} labels saved")).to_be_visible()


def test_codes_are_taught_and_measured_by_keyboard(page, server, open_task):
    task = open_task(classes=["K1", "K2"])
    choose(page, as_files(swatches(80)))
    expect(panel(page, "Add images")).to_contain_text("Sent 80 images")
    expect(panel(page, "Accuracy")).to_contain_text("Not measured yet")
    link(page, "Label").click()
    label_round(page, 6)
    link(page, "Measure").click()
    expect(page.get_by_text("Label the hard ones too")).to_be_visible()
    expect(button(page, "Skip")).to_have_count(0)
    label_round(page, 20)
    expect(panel(page, "Accuracy")).to_contain_text("Too few labels to tell")
    for colour, code in {"red": "K1", "blue": "K2"}.items():
        more = {f"{seed}.png": swatch(colour, seed) for seed in range(80, 100)}
        add_examples(server, task, more, label=code, holdout=True)

    link(page, "Accuracy").click()
    measured = re.compile(r"^(9\d|100)% likely \d+.\d+%$")
    expect(page.locator(".comparison .headline").first).to_have_text(measured)
    examples = server.ok("GET", f"/tasks/{task}/examples")["examples"]
    assert sorted(example["holdout"] for example in examples) == [False] * 6 + [True] * 60


def test_a_label_is_undone_and_an_image_skipped(page, server, open_task):
    task = open_task("teach", swatches(2).values())
    expect(page.get_by_text("Image 1 of 2")).to_be_visible()
    page.keyboard.down("1")
    page.keyboard.down("1")  # held, so it repeats
    page.keyboard.up("1")
    for key in ("Backspace", "ArrowRight", "0"):
        page.keyboard.press(key)
    expect(page.get_by_text("1 label saved")).to_be_visible()
    assert labels(server, task) == [None]
    button(page, "Another round").click()
    expect(page.get_by_text("Nothing to label")).to_be_visible()


def test_a_label_that_was_not_saved_is_named(page, open_task):
    open_task("teach", swatches(1).values())
    page.route("**/feedback", lambda route: route.abort())
    button(page, "blue").click()
    expect(page.get_by_text("0 labels saved")).to_be_visible()
    expect(page.get_by_text("The label of 0.jpg was not saved.")).to_be_visible()


def test_among_many_classes_the_name_is_typed(page, server, open_task):
    task = open_task("teach", swatches(2).values(), [f"part {n}" for n in range(12, 0, -1)])
    expect(page.get_by_label("Find a class")).to_be_focused()
    page.keyboard.type("part 5\n")
    page.keyboard.press("Backspace")
    page.keyboard.type("part 1\n12\n")
    expect(page.get_by_text("2 labels saved")).to_be_visible()
    assert sorted(labels(server, task)) == ["part 1", "part 12"]


def test_a_wrong_label_shows_as_a_confusion_and_is_rechecked(page, server, open_task):
    task = open_task("accuracy")
    add_examples(server, task, swatches(12))
    add_examples(server, task, swatches(4, start=12), holdout=True)
    add_examples(server, task, swatches(1, start=20), label="blue", holdout=True)
    expect(page.locator(".matrix tbody tr")).to_have_text(["blue21", "red02"])
    expect(page.get_by_text("Right on 4 of 5 holdout labels").first).to_be_visible()

    link(page, "Label").click()
    link(page, "Recheck").click()
    expect(page.locator("figcaption")).to_have_text("red-20.png")
    page.keyboard.press(KEYS["red"])
    expect(panel(page, "Accuracy")).to_contain_text("Right on 5 of 5 holdout labels")
