"""The README's commands, as written, from a wheel installed outside the checkout."""

import csv
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.support.servers import ROOT, Client, environment, free_port, running

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


@pytest.fixture
def clone(tmp_path):
    """What `make install` leaves, but with the dependencies borrowed from this environment."""
    venv.create(tmp_path / ".venv")
    python = tmp_path / ".venv" / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps"]
    subprocess.run([*install, ROOT], check=True)
    packages = next(tmp_path.glob(".venv/lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy2(ROOT / name, tmp_path)
    (tmp_path / ".venv" / "installed").touch()
    for name in ("service.py", "adapters.py"):  # a user's own
        (tmp_path / name).write_text("raise SystemExit('this is not clipshift')")
    return tmp_path


def test_the_commands_classify_a_photo_and_a_folder(clone):
    readme = (ROOT / "README.md").read_text()
    serve, curl, classify = re.findall(r"```sh\n(.*?)```", readme, re.S)
    port = str(free_port())
    variables = {
        "CLIPSHIFT_PORT": port,
        "PYTHONPATH": str(clone),
        "CLIPSHIFT_DATA_DIR": str(clone / "data"),
        "MAKEFLAGS": "",  # these two would hand `make test`'s arguments on to `make serve`
        "ARGS": "",
    }

    def run(line):
        line = line.replace("localhost:8000", f"localhost:{port}")
        return subprocess.check_output(line, shell=True, cwd=clone, env=environment(**variables))

    with (
        running(["sh", "-c", serve], variables, cwd=clone),
        Client(f"http://localhost:{port}") as client,
    ):
        client.wait_until_ready()
        task, reply = (json.loads(run(line)) for line in curl.splitlines())
        assert client.get("/").is_success
    assert (task["model"], task["method"]) == ("SigLIP2-B-16", "auto")
    assert reply["results"][0]["label"] == "cat"

    run(classify)
    with (clone / "labels.csv").open(encoding="utf-8-sig") as file:
        labels = {row["path"]: row["label"] for row in csv.DictReader(file)}
    assert labels == {f"{name}.jpg": name for name in ("cat", "coffee", "rocket")}

    (python,) = re.findall(r"```python\n(.*?)```", readme, re.S)
    (clone / "first.py").write_text(python + "print(clipshift.__file__)")
    label, place = run(".venv/bin/python first.py").decode().split()
    assert label == "cat" and place.startswith(str(clone))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', page.read_text()
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], anchor
