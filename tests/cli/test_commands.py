import io
import json
import select
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from tests.conftest import MODEL
from tests.support.photos import jpeg
from tests.support.servers import CLIPSHIFT, Client, environment, free_port, running, serving


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", CLIPSHIFT, "classify", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, env=environment(), check=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "fastapi", "numpy"}


def test_version(clipshift):
    assert clipshift("--version") == (0, f"clipshift {version('clipshift')}\n", "")


def test_a_usage_error_is_one_line(clipshift):
    assert clipshift("tasks", "show") == (2, "", "Error: Missing argument 'TASK'.\n")


def test_the_life_of_a_task(clipshift, client, monkeypatch):
    monkeypatch.setenv("CLIPSHIFT_URL", client.url)
    Path("two.txt").write_text("cat\ncoffee\n")
    Path("three.txt").write_text('cat\ncoffee\n"[b]rocket"\n')

    def says(command):
        ran = clipshift(*command.split())
        assert ran.code == 0, ran.err
        return ran.out.strip()

    made = says("tasks create cli --classes two.txt --method zero_shot")
    assert made == says("tasks adapt cli") == "cli: 2 classes, version 0, 0 images seen"
    assert ["cli", MODEL, "0"] in [line.split()[:3] for line in says("tasks").splitlines()]
    assert says("tasks freeze cli").endswith("frozen")
    assert says("tasks unfreeze cli") == made

    assert says("snapshots take cli a") == "a is version 0 of cli."
    says("snapshots download cli a")
    assert Path("cli-a.safetensors").read_bytes() == client.get("/tasks/cli/snapshots/a").content
    assert "add --overwrite" in clipshift("snapshots", "download", "cli", "a").err
    says("snapshots import cli b cli-a.safetensors")
    says("snapshots delete cli a --yes")
    assert [found["name"] for found in json.loads(says("snapshots list cli --json"))] == ["b"]
    assert "version 1" in says("snapshots restore cli b --yes")
    assert "version 2" in says("tasks reset cli --yes")

    says("tasks change cli --classes three.txt")
    assert json.loads(says("tasks show cli"))["classes"][2]["id"] == "[b]rocket"
    says("tasks delete cli --yes")
    assert clipshift("tasks", "show", "cli").code == 2


def test_a_change_takes_all_that_a_spec_file_says(clipshift, client):
    task = client.new_task(["cat", "dog"], method="upl")
    change = ("tasks", "change", task, "--url", client.url, "--classes", "task.json")
    spec = {"classes": ["cat", "hound"], "template": "a {} at home.", "options": {"top_k": 3}}
    Path("task.json").write_text(json.dumps(spec | {"method": "coop"}))
    assert "make a new task" in clipshift(*change).err
    Path("task.json").write_text(json.dumps(spec))
    files = {"images": ("a.jpg", jpeg("cat"))}
    client.ok("POST", f"/tasks/{task}/examples", files=files, data={"label": "dog"})

    assert "1 label belongs to a class that the task no longer has" in clipshift(*change).err
    status = client.task(task)
    assert (status["template"], status["options"]["top_k"]) == ("a {} at home.", 3)
    assert "no longer has" not in clipshift(*change[:-2], "--merge", "dog=hound").err
    assert client.task(task)["examples"] == 1


def test_nothing_is_deleted_by_mistake(clipshift, client, monkeypatch):
    task = client.new_task(method="zero_shot")
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n"))
    assert clipshift("tasks", "delete", task, "--url", client.url).code == 1
    # As a path, this snapshot's name would mean the task itself.
    assert clipshift("snapshots", "delete", task, "..", "--yes", "--url", client.url).code == 2
    assert "Put --url after" in clipshift("tasks", "--url", client.url, "delete", task, "-y").err
    assert client.task(task)["id"] == task


def test_exit_codes_tell_no_server_from_a_wrong_key(clipshift, backbone, tmp_path, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        ran = clipshift("tasks", "--url", f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert ran.code == 3 and ran.err.count("\n") == 1

    with serving([backbone], data_dir=tmp_path / "data", api_key=["secret"]) as server:
        ran = clipshift("tasks", "--url", server.url)
        assert ran.code == 4 and "CLIPSHIFT_API_KEY" in ran.err
        monkeypatch.setenv("CLIPSHIFT_API_KEY", "secret")
        assert clipshift("tasks", "--url", server.url, "--json") == (0, "[]\n", "")


def test_a_first_start_logs_only_json_to_its_end(backbone, tmp_path):
    port, cache = free_port(), {"CLIPSHIFT_CACHE_DIR": str(tmp_path / "cache")}
    command = [CLIPSHIFT, "serve", "--model", MODEL, "--port", str(port), "--data-dir", tmp_path]
    with running(command, cache, stderr=subprocess.PIPE) as process:
        with Client(f"http://127.0.0.1:{port}") as server:
            server.wait_until_ready()
        process.terminate()
        lines = process.communicate()[1].splitlines()
    assert {json.loads(line)["logger"] for line in lines} >= {"clipshift"}


def test_after_a_download_the_server_starts_offline(clipshift, backbone, tmp_path):
    ran = clipshift("download", "--model", MODEL)
    ready = f"{MODEL} is ready (fingerprint {backbone.fingerprint}).\nThe companion is ready.\n"
    assert (ran.code, ran.out) == (0, ready)

    port = free_port()
    command = [CLIPSHIFT, "serve", "--model", MODEL, "--port", str(port), "--data-dir", tmp_path]
    with socket.create_server(("127.0.0.1", 0)) as hub:
        offline = {"HF_HUB_OFFLINE": "1", "HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}"}
        with running(command, offline), Client(f"http://127.0.0.1:{port}") as server:
            task = server.wait_until_ready().new_task(method="zero_shot")
            assert server.classify(task, [jpeg("cat")])["results"][0]["label"] == "cat"
        assert not select.select([hub], [], [], 0)[0], "the server called the hub"
