"""How long a device works, which on a GPU is not how long the host takes to launch the work."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


@contextmanager
def timed(device: torch.device, report: Callable[[float], object]) -> Iterator[None]:
    """Reports the seconds of the work inside, once it is done. Work queued before it is not in."""
    if device.type != "cuda":
        started = time.perf_counter()
        yield
        report(time.perf_counter() - started)
        return
    stream = torch.cuda.current_stream(device)
    start = stream.record_event(torch.cuda.Event(enable_timing=True))
    yield
    end = stream.record_event(torch.cuda.Event(enable_timing=True))
    end.synchronize()
    report(start.elapsed_time(end) / 1000)
