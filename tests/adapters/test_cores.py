import os

import pytest

from clipshift.adapters import cores


@pytest.fixture
def container(tmp_path, monkeypatch):
    """On a host of 64 cores. Call it with the files that hold its limits."""
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "environ", {})
    (tmp_path / "cpu").mkdir()

    def limit(files):
        for name, text in files.items():
            (tmp_path / name).write_text(f"{text}\n")

    return limit


@pytest.mark.parametrize(
    ("files", "expected", "threads"),
    [
        ({}, 64, None),
        ({"cpu.max": "max 100000"}, 64, None),
        ({"cpu.max": "400000 100000"}, 4, "4"),
        ({"cpu.max": "50000 100000"}, 1, "1"),
        ({"cpu.max": "9900000 100000"}, 64, None),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64, None),
        ({"cpu/cpu.cfs_quota_us": 250000, "cpu/cpu.cfs_period_us": 100000}, 3, "3"),
    ],
)
def test_a_containers_quota_bounds_cores_and_threads(container, files, expected, threads):
    container(files)
    assert cores.usable_cores() == expected
    cores.keep_threads_within_quota()
    assert os.environ.get("OMP_NUM_THREADS") == threads


def test_a_thread_count_that_the_user_set_is_kept(container):
    container({"cpu.max": "400000 100000"})
    os.environ["OMP_NUM_THREADS"] = "6"
    cores.keep_threads_within_quota()
    assert os.environ["OMP_NUM_THREADS"] == "6"
