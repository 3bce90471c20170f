import pytest

from clipshift.service.errors import ServiceError
from clipshift.service.lists import read_class_list
from clipshift.service.spec import TaskSpec, parse

NAMES = ["cat", "cup of coffee", "no"]


def names_in(text, filename=""):
    return [spec.name for spec in parse(TaskSpec, read_class_list(text, filename).fields).classes]


@pytest.mark.parametrize(
    "text",
    [
        "cat\tcup of coffee\tno",
        "cat; cup of coffee; no;",
        "cat, cup of coffee, and no",
        "cat 0\ncup of coffee 1\nno 2",
        "a) cat\nb) cup of coffee\nc) no",
        "cat | cup of coffee | no",
        "cat\uff0ccup of coffee\u3001no",
        "Classes: cat, cup of coffee, no",
        "'cat', 'cup of coffee', 'no'",
        "“cat”, “cup of coffee”, “no”",
        "1. cat, 2. cup of coffee, 3. no",
        "cat,\ncup of coffee,\nno",
        "cat, cup of coffee,\nno",
        '"cat", "cup of coffee"\n"no"',
        "'cat',\n'cup of coffee',\n'no',",
        "\ufeffcat\u200b\rcup of coffee\rno",
        "0 cat\n1 cup of coffee\n2 no",
        "1\tcat\n2\tcup of coffee\n3\tno",
        "0: cat\n1: cup of coffee\n2: no",
        "0: 'cat',\n1: 'cup of coffee',\n2: 'no'",
        "1,cat\n2,cup of coffee\n3,no",
        "n02121808 cat\nn07930864 cup of coffee\nn00000001 no",
        "What we look for:\n* cat\n* cup of coffee\n* no",
        "## Classes\ncat\ncup of coffee\nno",
        "id,name\n1,cat\n2,cup of coffee\n3,no",
        "| # | Class |\n|---|---|\n| 1 | cat |\n| 2 | cup of coffee |\n| 3 | no |",
        '["cat", "cup of coffee", "no"]',
        "[cat, cup of coffee, no]",
        "# ours\nCLASSES: list[str] = [\n  'cat',  # pets\n  'cup of coffee',\n  'no',\n]",
        "names = ('cat', 'cup of coffee', 'no')",
        "{1: 'cup of coffee', 0: 'cat', 10: 'no'}",
        '{"cat": 0, "no": 2, "cup of coffee": 1}',
        '{"id2label": {"0": "cat", "1": "cup of coffee", "2": "no"}, "use_cache": true}',
        '{"categories": [{"id": 1, "name": "cat", "supercategory": "pet"},'
        ' {"id": 2, "name": "cup of coffee"}, {"id": 4, "name": "no"}]}',
        "path: ../data\nnames:\n  0: cat\n  1: cup of coffee  # hot\n  2: no\nnc: 3",
        "nc: 3\nnames: ['cat', cup of coffee, no]",
        "names:\n- cat\n- cup of coffee\n- no",
    ],
)
def test_lists_as_people_paste_them(text):
    assert names_in(text) == NAMES


@pytest.mark.parametrize(
    ("filename", "text"),
    [
        ("data.yaml", "- cat\n- cup of coffee\n- no"),
        ("id2label.json", '{"0": "cat", "1": "cup of coffee", "2": "no"}'),
        ("c.csv", "label,category\n0,cat\n1,cup of coffee\n2,no"),
        ("c.csv", "category,name\npet,cat\ndrink,cup of coffee\nword,no"),
        ("c.csv", "cat,cup of coffee,no"),
    ],
)
def test_files(filename, text):
    assert names_in(text, filename) == NAMES


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('"bottle, glass", "can, metal"', ["bottle, glass", "can, metal"]),
        ("bottle, glass; can, metal", ["bottle, glass", "can, metal"]),
        ("bottle, glass\ncan, metal", ["bottle, glass", "can, metal"]),
        ("label, paper\ncap, metal", ["label, paper", "cap, metal"]),
        ("cat,coffee,label", ["cat", "coffee", "label"]),
        ("grade 0\ngrade 1", ["grade 0", "grade 1"]),
        ("label, cap", ["label", "cap"]),
        ('pie, "fish and chips"', ["pie", "fish and chips"]),
        ("pie\nfish and chips", ["pie", "fish and chips"]),
        ("road or path, sea or lake", ["road or path", "sea or lake"]),
        ("1 egg\n2 eggs", ["1 egg", "2 eggs"]),
        ("0\n1\n2", ["0", "1", "2"]),
        ("1.5 l bottle\n0.5 l can", ["1.5 l bottle", "0.5 l can"]),
        ("men's shoe, women's shoe", ["men's shoe", "women's shoe"]),
        ('12" pizza, 7" record', ['12" pizza', '7" record']),
        ('"7 up"\n"3 musketeers"', ["7 up", "3 musketeers"]),
        (
            "crane (bird)\nweather: rain\n4:3 screen",
            ["crane (bird)", "weather: rain", "4:3 screen"],
        ),
    ],
)
def test_odd_names_stay_names(text, names):
    assert names_in(text, "c.txt") == names


def test_commas_that_stay_in_a_name_are_pointed_out():
    (note,) = read_class_list("cat, dog\nbird").notes
    assert "'cat, dog' is one" in note


@pytest.mark.parametrize(
    ("filename", "text", "cause"),
    [
        ("", '["cat", "dog"', "not one whole list"),
        ("", "cat, dog and rabbit", "'dog and rabbit' one class or two"),
        ("", '"cat", "dog"]', "does not look like a class name"),
        ("", "['cat'\n'dog']", "comma is missing"),
        ("", "cat\ndog\nnc: 2", "'nc: 2' does not look like"),
        ("", "Pets:\ncat\nTools:\nsaw", "'Pets:' does not look like"),
        ("", "#my list\ncat\ndog", "does not look like"),
        ("", "cat  # ours\ndog", "does not look like"),
        ("", "item {\n  name: 'cat'\n}", "does not look like"),
        ("", "Pets\n- cat\n- dog", "'Pets' has no bullet"),
        ("", "1 cat\n2 dog\n5 bird", "do not count up"),
        ("", "cat\tpet\nsaw\ttool", "several columns"),
        ("", "cat,0\ndog,1", "several columns"),
        ("", "nc: 3\nnames: [cat, dog]", "has 2 names"),
        ("", "names:\n  0: cat\n  0: dog", "'0' is there 2 times"),
        ("c.json", '{"id2label": {"0": "LABEL_0", "1": "LABEL_1"}}', "placeholder"),
        ("c.json", '{"c1": "cat", "c2": "dog"}', "not clear where the classes are"),
        ("c.json", '["cat\\u0000"]', "control character"),
        ("c.csv", "id,name,description", "lists no classes"),
        ("c.yaml", "cat\ndog", "not a list of classes"),
        ("c.csv", "label,category\ncat,pet\nsaw,tool", "'label' or 'category'"),
        ("c.csv", "label,meaning\n0,cat\n1,dog", "'label' or 'meaning'"),
        ("c.csv", "id,name\n1,bottle, glass", "more cells than the header"),
    ],
)
def test_a_doubt_is_named(filename, text, cause):
    with pytest.raises(ServiceError, match=cause):
        names_in(text, filename)


def test_the_server_reads_lists_for_its_clients(client):
    read = client.ok("POST", "/classes", json={"text": "id;name\nc1;cat", "filename": "c.csv"})
    assert read == {"classes": [{"id": "c1", "name": "cat", "descriptions": []}], "notes": []}
    assert "'nc: 2'" in client.post("/classes", json={"text": "cat\nnc: 2"}).text
