"""A second device for machines that have none. It computes on the CPU, and keeps CUDA's rules.

torch's meta and fake devices hold no values, so they stop at the first `nonzero` or `tolist`.
"""

import threading
import traceback
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cpu", 1)
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
WAITS = READS | {"nonzero", "unique", "bincount", "equal"}  # the host needs a value to go on
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type"}


def on_gpu(tensor):
    return getattr(tensor, "on_gpu", False)


class Findings:
    """Counts by the line of ours that was at fault."""

    def __init__(self):
        self.mix_ups, self.waits = Counter(), Counter()


class _Rules(TorchFunctionMode):
    def __init__(self, findings):
        super().__init__()
        self.findings = findings

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cpu") and on_gpu(args[0]):
            return GPU if func.__self__.__name__ == "device" else False
        if name == "__set__" and isinstance(args[1], Tensor):  # as `Module.to` moves parameters
            args[0].on_gpu = on_gpu(args[1])
        if name in ("to", "cpu"):
            return self._move(func, args, kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        involved = any(map(on_gpu, tensors))
        if involved and _breaks_a_rule(name, args, tensors):
            self.findings.mix_ups[f"{_caller()}: {name}"] += 1
        if involved and name in WAITS:
            self.findings.waits[_caller()] += 1
        result = func(*args, **kwargs)
        placed = involved if kwargs.get("device") is None else kwargs["device"] == GPU
        if placed and name != "copy_":
            for leaf in result if isinstance(result, tuple | list) else [result]:
                if isinstance(leaf, Tensor):
                    leaf.on_gpu = True
        return result

    def _move(self, func, args, kwargs):
        tensor, *given = *args, *kwargs.values()
        there = on_gpu(tensor) and func.__name__ == "to"
        for place in given:
            if isinstance(place, Tensor | torch.device | str):
                there = on_gpu(place) or (isinstance(place, torch.device) and place == GPU)
        if on_gpu(tensor) and not there:
            self.findings.waits[_caller()] += 1
        moved = func(*args, **kwargs)
        moved = moved.clone() if there != on_gpu(tensor) else moved
        moved.on_gpu = there
        return moved


def _breaks_a_rule(name, args, tensors):
    if name in ("numpy", "__array__"):
        return True
    if name in ("__getitem__", "__setitem__"):  # the host's indices may pick from the device
        values = [value for value in args[2:] if isinstance(value, Tensor) and value.ndim]
        return not all(map(on_gpu, [args[0], *values]))
    # A single number on the host may join in arithmetic, but not be stacked or written to.
    strict = name in ("stack", "cat") or (name.endswith("_") and not on_gpu(tensors[0]))
    strict &= not name.startswith("__") or name.startswith("__i")
    return name not in MAY_MIX and any(not on_gpu(t) and (t.ndim or strict) for t in tensors)


def _caller():
    for frame, line in traceback.walk_stack(None):
        if frame.f_globals["__name__"].startswith("clipshift."):
            return f"{frame.f_globals['__name__']}:{line}"
    return "a test"


@contextmanager
def pretending():
    """In this thread, and in those that start meanwhile."""
    findings, run, copy = Findings(), threading.Thread.run, torch.nn.Parameter.__deepcopy__

    def copy_in_place(parameter, memo):
        (copied := copy(parameter, memo)).on_gpu = on_gpu(parameter)
        return copied

    def run_by_the_rules(thread):
        with _Rules(findings):
            run(thread)

    with (
        mock.patch.object(threading.Thread, "run", run_by_the_rules),
        mock.patch.object(torch.nn.Parameter, "__deepcopy__", copy_in_place),
        _Rules(findings),
    ):
        yield findings
