import csv
import json
from pathlib import Path

import httpx
import pytest
import tenacity

from clipshift._connection import Connection
from clipshift.service.cli import labelling
from tests.support.photos import CLASSES, stream

QUICK = ("--classes", "classes.txt", "--method", "upl", "--option", "pace=0.5")
FILES = {f"{CLASSES[i % 5]}/{i}.jpg": data for i, data in enumerate(stream(10))}


def write(folder, files):
    for name, data in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def rows(path="labels.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def scores(path="labels.csv"):
    return {row["image_id"]: float(row["score"]) for row in rows(path)}


@pytest.fixture(autouse=True)
def folder(clipshift, monkeypatch, loaded):
    monkeypatch.setattr(labelling, "BATCH", 4)  # so that ten images make several batches
    write("photos", FILES)
    Path("classes.txt").write_text("\n".join(CLASSES))


@pytest.fixture
def sent(monkeypatch):
    """The `adapt` field of each /classify request. Set `sent.stop_at` to press Ctrl-C there."""
    request = Connection.request

    class Sent(list):
        stop_at = None

    def spy(self, method, *path, **options):
        if path == ("classify",):
            if len(seen) == seen.stop_at:
                seen.stop_at = None
                raise KeyboardInterrupt
            seen.append(options["data"]["adapt"])
        return request(self, method, *path, **options)

    seen = Sent()
    monkeypatch.setattr(Connection, "request", spy)
    return seen


def test_labels_a_folder_and_lists_what_is_no_image(clipshift):
    cat = FILES["cat/0.jpg"]
    write("photos", {"notes.txt": b"hello", "half.jpg": cat[:3000], "=copy.jpg": cat, ".x": b""})
    ran = clipshift("classify", "photos", *QUICK)

    assert ran.code == 0
    assert list(rows()[0])[:3] == ["path", "label", "score"]
    expected = {name: name.partition("/")[0] for name in FILES} | {"'=copy.jpg": "cat"}
    assert {row["path"]: row["label"] for row in rows()} == expected
    assert any(row["score"] != row["zero_shot_score"] for row in rows())
    assert "Skipped notes.txt: This is not an image" in ran.err
    assert "Skipped half.jpg: The file ends" in ran.err
    assert "11 labelled" in ran.err and "2 skipped" in ran.err


def test_names_order_and_place_of_running_change_nothing(clipshift, client):
    write("renamed", {f"{99 - i}.jpg": data for i, data in enumerate(FILES.values())})
    write("renamed", {"0.txt": b"no image"})
    clipshift("classify", "photos", *QUICK)
    clipshift("classify", "renamed", *QUICK, "--output", "renamed.csv")
    clipshift("classify", "renamed", *QUICK, "--output", "served.csv", "--url", client.url)

    assert scores("renamed.csv") == scores()
    assert scores("served.csv") == pytest.approx(scores(), abs=1e-3)


def test_a_second_local_run_encodes_and_decodes_nothing(clipshift, backbone, monkeypatch):
    plain = ("classify", "photos", "--classes", "classes.txt", "--method", "zero_shot")
    clipshift(*plain)
    monkeypatch.setattr(type(backbone.image), "__call__", lambda *_: pytest.fail("encoded again"))
    monkeypatch.setattr("clipshift.service.images.decoding.decode", lambda *_: 1 / 0)
    assert clipshift(*plain, "--output", "labels.jsonl").code == 0

    lines = [json.loads(line) for line in Path("labels.jsonl").read_text().splitlines()]
    assert {line["image_id"]: line["score"] for line in lines} == scores()
    assert len(lines[0]["top"]) == 5


@pytest.mark.parametrize("stop_at", [2, 4], ids=["while adapting", "while labelling"])
def test_an_interrupted_run_on_a_server_resumes(clipshift, client, sent, stop_at):
    command = ("classify", "photos", *QUICK, "--url", client.url)
    sent.stop_at = stop_at
    assert clipshift(*command).code == 130
    assert not Path("labels.csv").exists()
    assert clipshift(*command).code == 0

    assert sent == ["background"] * 3 + ["off"] * 3  # nothing twice
    assert all(row["path"].startswith(row["label"]) for row in rows()) and len(rows()) == 10
    assert not [t for t in client.ok("GET", "/tasks")["tasks"] if t["id"].startswith("classify-")]
    assert not list(Path("cache").glob("classify-*"))  # the journal


def test_an_existing_task_is_used_and_kept(clipshift, client, sent):
    task = client.new_task(method="zero_shot")
    client.ok("PATCH", f"/tasks/{task}", json={"frozen": True})
    assert clipshift("classify", "photos", "--url", client.url, "--task", task).code == 0
    assert (sent, len(rows()), client.task(task)["frozen"]) == (["off"] * 3, 10, True)


def test_a_busy_server_is_asked_again(clipshift, client, monkeypatch, caplog):
    refusals = [
        httpx.Response(429, json={"error": {"code": "overloaded", "message": "Too many."}}),
        httpx.Response(503, text="<html>A proxy's page</html>"),
    ]
    send = httpx.Client.send

    def busy_at_first(self, request, **options):
        if request.url.path == "/classify" and refusals:
            return refusals.pop(0)
        return send(self, request, **options)

    monkeypatch.setattr(httpx.Client, "send", busy_at_first)
    monkeypatch.setattr("tenacity.wait_exponential_jitter", lambda max: tenacity.wait_none())
    ran = clipshift("classify", "photos", *QUICK, "--url", client.url)
    assert (ran.code, len(rows()), refusals) == (0, 10, [])
    assert "Waiting for the server: Too many." in caplog.text


def test_no_file_of_the_users_is_replaced(clipshift):
    mine = {"classes.csv": b"cat\ncoffee\n", "photos/truth.csv": b"path,label\na.jpg,cat\n"}
    write(".", mine)
    command = (
        "classify",
        "photos",
        "--classes",
        "classes.csv",
        "--method",
        "zero_shot",
        "--output",
    )

    assert "list of classes" in clipshift(*command, "./classes.csv", "--overwrite").err
    assert "add --overwrite" in clipshift(*command, "photos/truth.csv").err
    assert "must end in" in clipshift(*command, "photos/cat/0.jpg", "--overwrite").err
    assert {name: Path(name).read_bytes() for name in mine} == mine

    assert clipshift(*command, "photos/truth.csv", "--overwrite").code == 0
    assert "0 skipped" in clipshift(*command, "photos/truth.csv").err  # now it is an earlier output


@pytest.mark.parametrize("name", ["labels.csv", "labels.jsonl"])
def test_an_output_that_was_edited_since_is_kept(clipshift, name):
    output = Path(name)
    command = "classify", "photos", "--classes", "classes.txt", "--method", "zero_shot"

    def run(*more):
        ran = clipshift(*command, "--output", name, *more)
        assert ran.code == 0
        return ran.err, {path.read_bytes() for path in Path().glob("labels *")}

    run()
    assert run("--template", "a sketch of {}.")[1] == set()  # other answers, but nobody's work
    edits = [output.read_bytes().replace(b"cat/0", b"mine/%d" % number) for number in range(3)]
    for count, edited in enumerate(edits[:2], 1):
        output.write_bytes(edited)
        said, kept = run()
        assert "labels (edited)" in said and kept == set(edits[:count])
        assert b"cat/0" in output.read_bytes()
    output.write_bytes(edits[2])
    assert run("--overwrite")[1] == set(edits[:2])


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("photos", "Give --classes a file"),
        ("photos --classes cat,dog", "There is no file cat,dog"),
        ("nowhere --classes classes.txt", "does not exist"),
        ("photos --classes classes.txt --output a/b.csv", "there is no folder a"),
        ("photos --classes classes.txt --template gapless", "exactly one {}"),
        ("photos --classes classes.txt --method magic", "no method 'magic'"),
        ("photos --classes classes.txt --url localhost:8000", "must begin with http://"),
        ("photos --task t", "Add --url"),
        ("texts --classes classes.txt --method zero_shot", "None of the files"),
    ],
)
def test_bad_input_ends_in_one_line_of_advice(clipshift, arguments, advice):
    write("texts", {"a.txt": b"a"})
    ran = clipshift("classify", *arguments.split())
    last = ran.err.splitlines()[-1]
    assert ran.code == 2 and last.startswith("Error: ") and advice in last
    assert not Path("labels.csv").exists()
