import os
import sys
from typing import NamedTuple

import pytest

from clipshift.service.cli.main import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def clipshift(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder and with an empty cache."""
    for name in [name for name in os.environ if name.startswith("CLIPSHIFT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CLIPSHIFT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["clipshift", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Ran(stopped.value.code or 0, *capsys.readouterr())

    return run
