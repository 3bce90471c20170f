import csv
import os
from pathlib import Path

import pytest

from clipshift.service.cli.common import InputError
from clipshift.service.cli.evaluation.dataset import read_samples
from clipshift.service.cli.files import files_under, read_spec, write_table
from clipshift.service.drafts import replacing

NAMES = ["glass bottle", "café cup", "paper"]
LINES = "glass bottle\ncafé cup\npaper\n"


def spec_of(folder, name, content):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_spec(path, None)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", LINES),
        ("c.txt", LINES.replace("\n", " \r\n\r\n").encode("utf-8-sig")),
        ("c.txt", LINES.encode("utf-16")),
        ("c.txt", LINES.replace("é", "e\u0301").replace(" ", "\xa0")),
        ("c.txt", "glass bottle, café cup, paper"),
        ("c.txt", "# Our bins\n" + LINES),
        ("c.txt", "Classes\n" + LINES),
        ("c.txt", "- glass bottle\n- café cup\n- paper"),
        ("c.txt", "1. glass bottle\n2. café cup\n3. paper"),
        ("c.csv", LINES),
        ("c.csv", f"```csv\r\nname\n{LINES}```\r\n"),
        ("c.csv", f'Waste report\n""\nname\n{LINES}'),
        ("c.csv", f"# Exported: today\n# Source: depot\nname\n{LINES}"),
        ("c.csv", "name,\nglass bottle,\ncafé cup,\npaper,\n"),
        ("c.csv", "sep=;\nReport;\nNote;Class Name\na;glass bottle\n;café cup\n;\nc;paper\n"),
        ("c.json", '["glass bottle", "café\xa0cup", {"name": "paper"}]'),
        ("c.json", '```json\n{"id": "t", "classes": ["glass bottle", "café cup", "paper"]}\n```'),
    ],
)
def test_class_lists_as_people_save_them(tmp_path, name, content):
    assert spec_of(tmp_path, name, content).labels == NAMES


@pytest.mark.parametrize(
    "names", [["bottle", "label", "cap"], ["tench, a fish", "#2 pencil", "- x"]]
)
def test_odd_names_stay_names(tmp_path, names):
    assert spec_of(tmp_path, "c.txt", "\n".join(names)).labels == names


def test_a_table_gives_ids_and_descriptions(tmp_path):
    (cat,) = spec_of(tmp_path, "c.csv", 'id,name,description\n007,cat,"small, furry"\n').classes
    assert (cat.id, cat.name, cat.descriptions) == ("007", "cat", ["small, furry"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.txt", "", "lists no classes"),
        ("c.txt", LINES.encode("cp1252"), "Save it as UTF-8"),
        ("c.txt", "cat\ndog\x00\n", "line 2, holds the control character"),
        ("c.txt", "\x1b[32mcat\x1b[0m\n", "line 1, holds the control character"),
        ("c.csv", "1,cat\n2,dog\n", "Head one of them 'name'"),
        ("c.csv", "id,name\n1,cat\n2,\n", "the row '2, ' has no class name"),
        ("c.json", '["cat",]', "not valid JSON"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        spec_of(tmp_path, name, content)


def test_a_label_table_may_have_a_fence_a_title_and_semicolons(tmp_path):
    table = tmp_path / "labels.csv"
    table.write_text("```\nExport\nLabel;File Name\ncat;img\\a\xa01.jpg\n```\n", encoding="utf-8")
    assert [(s.name, s.label) for s in read_samples(table)] == [("img/a\xa01.jpg", "cat")]


def test_no_cell_becomes_a_formula(tmp_path):
    write_table(tmp_path / "t.csv", ["a"], [["=1+1", "@x", " -2", "plain", -0.5]])
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows[1] == ["'=1+1", "'@x", "' -2", "plain", "-0.5"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (old := tmp_path / "old.csv").write_text("kept")
    with pytest.raises(OSError, match="disk full"), replacing(old) as draft:
        draft.write_text("half")
        raise OSError("disk full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


@pytest.mark.parametrize(
    ("name", "content", "names"),
    [
        ("a.csv", b"Category\r\nglass\r\npaper\r\n", ["glass", "paper"]),
        ("a.txt", "id\tname\r\n1\tglass\r\n2\tpaper\r\n".encode("utf-16"), ["glass", "paper"]),
        ("a.txt", b'"bottle, glass"\r\npaper\r\n', ["bottle, glass", "paper"]),
    ],
)
def test_excels_exports(tmp_path, name, content, names):
    (tmp_path / name).write_bytes(content)
    assert [spec.name for spec in read_spec(tmp_path / name, None).classes] == names


def test_a_label_table_prefers_names_to_their_numbers(tmp_path):
    (table := tmp_path / "labels.csv").write_text("path,label,class name\na.jpg,0,cat\n")
    assert [sample.label for sample in read_samples(table)] == ["cat"]


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found_under(folder):
    return [path.relative_to(folder).as_posix() for path in files_under(folder)]


def test_what_a_nas_or_windows_leaves_is_no_photo_and_no_class(tmp_path):
    make(tmp_path, "#1 pick/a.jpg", "cat/@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg", "cat/THUMBS.DB")
    make(tmp_path, "cat/a.jpg", "#recycle/b.jpg", "$Recycle.Bin/S-1/c.jpg", "cat/.@__thumb/a.jpg")
    make(tmp_path, "recycled/d.jpg")
    assert [sample.label for sample in read_samples(tmp_path)] == ["#1 pick", "cat", "recycled"]


def test_linked_folders_give_each_photo_once_under_its_own_path(tmp_path):
    make(tmp_path, "photos/a/1.jpg", "photos/b/2.jpg", "elsewhere/3.jpg", "private.jpg")
    links = {"a/to b": "../b", "b/to a": "../a", "up": "..", "x": "../elsewhere", "y": "x"}
    for link, target in (links | {"loop": "loop", "dangling": "gone"}).items():
        (tmp_path / "photos" / link).symlink_to(target)
    assert found_under(tmp_path / "photos") == ["a/1.jpg", "b/2.jpg", "x/3.jpg"]


def test_an_unreadable_subfolder_is_listed_and_skipped(tmp_path, monkeypatch, capsys):
    make(tmp_path, "locked/1.jpg", "open/2.jpg")
    iterdir = Path.iterdir

    def as_a_user(folder):  # permissions do not stop root, as whom CI runs
        if folder.name == "locked":
            raise PermissionError(13, "Permission denied")
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", as_a_user)
    assert found_under(tmp_path) == ["open/2.jpg"]
    assert "locked: Permission denied" in capsys.readouterr().err


def test_a_latin_1_file_name_leaves_the_table_valid(tmp_path):
    write_table(tmp_path / "t.csv", ["path"], [[os.fsdecode(b"caf\xe9.jpg")], ["café.jpg"]])
    assert (tmp_path / "t.csv").read_text("utf-8").split() == ["path", r"caf\xe9.jpg", "café.jpg"]
