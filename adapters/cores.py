"""How many cores this process may use. In a container, the system reports all of the host's."""

import contextlib
import math
import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")  # a container sees its own limits here
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # version 2, and 1


def usable_cores() -> int:
    """More busy threads than this only wait for each other, or get the process throttled."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, (visible, _quota())), default=1)


def keep_threads_within_quota() -> None:
    """For a process of our own, before it imports torch, which knows nothing of quotas."""
    if (cores := usable_cores()) == _quota():
        os.environ.setdefault("OMP_NUM_THREADS", str(cores))


def _quota() -> int | None:
    for names in QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # no limit reads "max" in version 2
            words = " ".join((CGROUP / name).read_text() for name in names).split()
            allowed, period = map(int, words)
            return math.ceil(allowed / period) if allowed > 0 else None
    return None
