"""The page of live traffic."""

import csv
from collections import Counter

from playwright.sync_api import expect

from tests.support.console import (
    add_examples,
    as_files,
    button,
    card,
    choose,
    dialog,
    labels,
    link,
    swatch,
    swatches,
)


def test_the_class_mix_counts_the_answers_that_other_clients_got(page, server, open_task):
    task = open_task()
    add_examples(server, task, swatches(4))
    results = server.classify(task, [swatch("red", 10), *swatches(4, start=20).values()])["results"]
    given = Counter(result["label"] for result in results)
    assert given != Counter(result["zero_shot"]["label"] for result in results)
    mix = [f"{label}{answers}" for label, answers in given.most_common()]
    expect(page.locator(".mix li")).to_have_text(mix)
    page.reload()
    expect(page.locator(".mix li")).to_have_text(mix)
    expect(page.locator(".card")).to_have_count(9)


def test_thumbnails_are_released_once_shown(page, open_task):
    open_task(images=[swatch("red")])
    expect(picture := page.locator(".card img")).not_to_have_js_property("naturalWidth", 0)
    assert not picture.evaluate("""({ src }) => new Promise((loads) => {
        Object.assign(new Image(), { onload: () => loads(true), onerror: () => loads(false) })
            .src = `${src}#uncached`;
    })""")


def test_typing_a_whole_name_picks_that_class(page, server, open_task):
    task = open_task(classes=["plastic bottle", "hard plastic", "plastic"], images=[swatch("red")])
    other = button(page, "Other label for 0.jpg")
    for typed, meant in {"plastic": "plastic", "Plastic b": "plastic bottle"}.items():
        other.press("Enter")
        page.keyboard.type(f"{typed}\n")
        expect(page.locator(".tag span")).to_have_text(f"Label: {meant}")
        expect(other).to_be_focused()
        expect(other).not_to_have_attribute("aria-busy", "true")
        assert labels(server, task) == [meant]

    other.press("Enter")
    button(dialog(page), "None of these").click()
    expect(page.locator(".tag span")).to_have_text("Label: None of these")
    assert labels(server, task) == [None]


def test_labels_are_reviewed_and_removed(page, server, open_task):
    task = open_task(images=[swatch("red", 9)])
    add_examples(server, task, swatches(1))
    add_examples(server, task, swatches(1, start=1), holdout=True)
    page.get_by_label("Labelled").check()
    expect(page.locator(".tag span")).to_have_text(["Holdout: blue", "Label: red"])
    button(page, "Remove the label of red-0.png").click()
    page.mouse.move(0, 0)
    expect(page.locator(".card .filename")).to_have_text(["blue-1.png"])
    assert labels(server, task) == ["blue"]


def test_the_csv_has_every_image_and_no_formula(page, server, open_task):
    task = open_task(classes=["=1+1", "@é"], images=swatches(45).values())
    choose(page, as_files({"-2;+3.png": swatch("red", 99)}))
    expect(card(page, "-2;+3.png")).to_be_visible()
    with page.expect_download() as download:
        button(page, "Download CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (download.value.suggested_filename, len(rows)) == (f"{task}.csv", 46)
    assert rows[0]["filename"] == "'-2;'+3.png"
    assert {row["label"] for row in rows} <= {"'=1+1", "'@é"}
    assert all(0 < float(row["score"]) <= 1 for row in rows)

    button(page, "Show more").click()
    expect(page.locator(".card")).to_have_count(46)


def test_long_names_are_whole_and_stay_text_on_a_dark_phone(page, server, open_task):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    names = ["plastic bottle, clear", "plastic bottle, coloured", "<b>a</b><img src=x>" + "w" * 99]
    task = open_task(id="t" * 64, classes=names, images=swatches(8).values())
    add_examples(server, task, {"<i>.png": swatch("red", 20)}, label=names[2])
    add_examples(server, task, swatches(2, start=30), label=names[1], holdout=True)
    cut_short = """() => [...document.querySelectorAll("main *:not(.filename)")]
        .filter((e) => !e.children.length && e.clientWidth && e.scrollWidth > e.clientWidth + 1)
        .map((e) => e.textContent)"""
    expect(card(page, "<i>.png")).to_be_visible()

    for tab in ("Images", "Label", "Accuracy", "Classes"):
        link(page, tab).click()
        expect(link(page, tab)).to_have_attribute("aria-current", "page")
        expect(page.locator(".content").get_by_text(names[1], exact=True).first).to_be_visible()
        assert page.evaluate(cut_short) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        expect(page.locator("b, i, img[src=x]")).to_have_count(0)
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 23)")
