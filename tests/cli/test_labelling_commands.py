"""`examples`, `report`, `tasks create --from-snapshot` and classify's labels, on the stand-in."""

import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from clipshift.service.cli.sorting import folder_names
from tests.support.servers import serving
from tests.support.stand_ins import CODES, code_of, picture, standing_in, write_pictures


@pytest.fixture(scope="module")
def server():
    with standing_in() as backbone, serving([backbone], data_dir=None) as server:
        yield server


@pytest.fixture
def served(clipshift, server):
    return lambda *arguments: clipshift(*arguments, "--url", server.url)


def listed(served, task):
    return {
        row["filename"]: row for row in json.loads(served("examples", "list", task, "--json").out)
    }


def labels(path="labels.csv"):
    return {row["path"]: row for row in csv.DictReader(Path(path).read_text().splitlines())}


def tree(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_labelled_folder_leads_to_a_measured_accuracy(served, server):
    task = server.new_task(CODES)
    write_pictures(Path("known"), range(30))
    Path("known/A7/notes.txt").write_text("no image")
    ran = served("examples", "add", task, "known", "--holdout", 0.3)
    assert "21 to learn from, 9 held out, 1 skipped" in ran.out and "Skipped A7/notes" in ran.err
    before = listed(served, task)
    assert sorted(row["label"] for row in before.values() if row["holdout"]) == sorted(3 * CODES)

    assert "21 of the images are examples already" in (
        served("examples", "add", task, "known", "--holdout", 1).err
    )
    assert listed(served, task) == before
    ran = served("report", task)
    assert "9 held-out images: 100.0% (95% interval 66.4% to 100.0%)" in ran.out
    assert "too few labels" in ran.out and "Confusion matrix" in Path("report.html").read_text()
    assert json.loads(served("report", task, "--json").out)["images"] == 9
    assert "given" in served("examples", "suggest", task, "--purpose", "recheck").out

    assert served("examples", "remove", task, "known/B2", "typo").code == 2
    assert served("examples", "remove", task, "known/B2", before["0.png"]["image_id"]).code == 0
    assert len(listed(served, task)) == 19


def test_bad_examples_are_refused_before_any_is_added(served, server):
    task = server.new_task(CODES)
    write_pictures(Path("known"), range(3))
    for rows, advice in [
        ("known/B2/1.png,Z0", "'Z0', which is no class"),
        ("known/A7/0.png,b2", "are the same image"),
    ]:
        Path("table.csv").write_text(f"path,label\nknown/A7/0.png,A7\n{rows}\n")
        assert advice in served("examples", "add", task, "table.csv").err
    for share in ("30", "nan"):
        assert "from 0 to 1" in served("examples", "add", task, "known", "--holdout", share).err
    assert not listed(served, task)


def test_the_page_stands_alone_and_keeps_users_text_as_text(served, server):
    hostile = '<img src="x">{{ 1 }}'
    task = server.new_task([hostile, "B2"])
    assert "no holdout" in served("report", task).out
    write_pictures(Path("known"), range(2))
    with Path("table.csv").open("w") as file:
        rows = ["path", "label"], ["known/A7/0.png", hostile], ["known/B2/1.png", "none of these"]
        csv.writer(file).writerows(rows)
    assert served("examples", "add", task, "table.csv", "--holdout", 1).code == 0
    assert served("report", task).code == 0

    attributes, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, pairs: attributes.update([tag, *dict(pairs)])
    parser.handle_data = texts.append
    parser.feed(Path("report.html").read_text())
    assert hostile in texts and not attributes & {"img", "script", "src", "href"}
    Path("mine.html").write_text("<p>Mine</p>")
    assert "add --overwrite" in served("report", task, "--output", "mine.html").err
    assert "must end in .html" in served("report", task, "--output", "table.csv").err


def test_what_classify_learns_is_saved_and_served(clipshift, served, server):
    write_pictures(Path("photos"), range(30))
    write_pictures(Path("known"), range(30, 66))
    learn = ("classify", "photos", "--examples", "known", "--save", "model.safetensors")
    ran = clipshift(*learn, "--holdout", 0.5)
    assert "18 held-out images: 100.0%" in ran.err and "fit no class well" in ran.err
    assert all(path.startswith(row["label"]) for path, row in labels().items())
    assert "model.safetensors exists" in clipshift(*learn).err

    for run in (clipshift, served):
        ran = run("classify", "photos", "--snapshot", "model.safetensors", "--output", "again.csv")
        assert ran.code == 0 and labels("again.csv") == labels()
    create = ("tasks", "create", "production", "--from-snapshot", "model.safetensors")
    assert "production: 3 classes" in served(*create).out and "exists" in served(*create).err
    (result,) = server.classify("production", [picture(100)])["results"]
    assert result["label"] == code_of(100)


def test_classify_names_the_files_that_are_worth_a_label(clipshift, server):
    write_pictures(Path("photos"), range(30))
    Path("classes.txt").write_text("\n".join(CODES))
    *_, suggested, last = clipshift(
        "classify", "photos", "--classes", "classes.txt"
    ).err.splitlines()
    assert len(set(suggested.removeprefix("Suggested: ").split(", ")) & labels().keys()) == 12
    assert last.startswith("Wrote labels.csv")


def test_a_second_run_leaves_corrected_copies_alone(clipshift, server):
    write_pictures(Path("known"), range(12))
    write_pictures(Path("photos"), range(12, 15))
    command = ("classify", "photos", "--examples", "known", "--copy-to", "sorted")
    clipshift(*command)
    first, second, _ = sorted(Path("sorted").glob("*/*"))
    first.rename(second.with_name(first.name))
    corrected = sorted(Path("sorted").glob("*/*"))
    assert "Copied 0 images" in clipshift(*command).err
    assert sorted(Path("sorted").glob("*/*")) == corrected


def test_copies_never_replace_a_file(clipshift, server):
    write_pictures(Path("known"), range(12))
    for folder, number in (("photos/a", 6), ("photos/b", 9), ("photos/sorted/A7", 12)):
        Path(folder).mkdir(parents=True)
        Path(folder, "x.png").write_bytes(picture(number))
    shutil.copy("photos/a/x.png", "photos/y.png")
    expected = {"x.png": 12, "x (2).png": 6, "x (3).png": 9, "y.png": 6}
    for said in ("Copied 3 images", "3 were there already"):
        ran = clipshift("classify", "photos", "--examples", "known", "--copy-to", "photos/sorted")
        assert said in ran.err
        assert tree("photos/sorted") == {f"A7/{k}": picture(v) for k, v in expected.items()}


@given(st.lists(st.text("aA./\\ é:(2)\n\u0301", min_size=1, max_size=5), unique=True))
@example(["..", "a/b", "a_b", "A_B", "CON", "none of these", "é" * 200, "é" * 199, "@eaDir"])
def test_every_class_gets_a_safe_folder_of_its_own(class_ids):
    names = folder_names(class_ids)
    assert len({name.casefold() for name in names.values()}) == len(class_ids) + 1
    for name in names.values():
        assert not set(name) & set("/\\:\n") and name == name.strip(". ")
        assert 0 < len(name.encode()) < 255
    assert names == folder_names(class_ids[::-1])
