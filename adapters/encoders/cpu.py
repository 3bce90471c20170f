"""The image tower on a CPU, compiled by OpenVINO."""

import mmap
import os
import sys
import threading
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# OpenVINO reports its use over the network, unless it finds this package missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

from clipshift.adapters.cores import usable_cores  # noqa: E402
from clipshift.adapters.encoders import convolutions, disk, int8, memory, patches  # noqa: E402

BATCH = 16  # larger batches only spill out of the caches
# Raise the number when a traced network changes, so that cached graphs are not used.
GRAPH_VERSION = f"4-{openvino.__version__.split('-')[0]}"


def has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()


@dataclass(frozen=True)
class Graph:
    model: Any
    weights: mmap.mmap | None = None  # the file that `model` points into, which must outlive it

    @classmethod
    def read(cls, folder: Path) -> Graph:
        with (folder / "tower.bin").open("rb") as file:
            weights = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        shared = openvino.Tensor(np.frombuffer(weights, np.uint8), shared_memory=True)
        return cls(openvino.Core().read_model((folder / "tower.xml").read_bytes(), shared), weights)

    @classmethod
    def trace(cls, network: nn.Module, size: tuple[int, int], folder: Path | None) -> Graph:
        """The network's graph, which is also kept in `folder`."""
        example = torch.zeros(2, *size, 3, dtype=torch.uint8)
        any_batch = ({0: torch.export.Dim.DYNAMIC},)
        with warnings.catch_warnings(action="ignore"):  # torch's remarks on its own internals
            program = torch.export.export(network, (example,), dynamic_shapes=any_batch)
            model = openvino.convert_model(program, input=[-1, *size, 3])

        def save(draft: Path) -> None:
            openvino.save_model(model, draft / "tower.xml", compress_to_fp16=False)

        # Read back, because saving changes the last bits and every start should agree.
        return cls.read(folder) if folder and disk.keep(folder, save) else cls(model)


class CompiledGraph:
    def __init__(self, graph: Graph, size: tuple[int, int], fast: bool) -> None:
        settings = _choose_precision(graph.model, fast) | {
            "INFERENCE_NUM_THREADS": _threads(),
            "ENABLE_CPU_PINNING": False,  # the API and the learner share these cores
        }
        self._compiled = openvino.compile_model(graph.model, "CPU", settings)
        self._weights, self._lock = graph.weights, threading.Lock()
        # The first pass copies the matrices into the layout that all later ones read.
        self(torch.zeros(1, *size, 3, dtype=torch.uint8))
        if self._weights is not None:
            memory.release_pages(self._weights)

    def __call__(self, pixels: Tensor) -> Tensor:
        with self._lock:
            return torch.from_numpy(self._compiled(pixels.contiguous().numpy())[0])


def _threads() -> int:
    """Left to itself, torch counts the host's cores, whatever the container's quota."""
    threads = torch.get_num_threads()
    return threads if "OMP_NUM_THREADS" in os.environ else min(threads, usable_cores())


def _choose_precision(model: Any, fast: bool) -> dict[str, object]:
    """OpenVINO's settings for it. `model` is rewritten where they alone do not suffice."""
    if has_bfloat16() and (fast or not convolutions.is_convolutional(model)):
        patches.multiply_instead(model)
        return {"INFERENCE_PRECISION_HINT": "bf16"}
    if has_bfloat16():  # all of RN50 in bf16 loses two points on EuroSAT
        convolutions.round_deep_ones(model)
        return {**convolutions.SETTINGS}
    if fast and torch.cpu._is_vnni_supported():  # as quick as bf16, but further from the model
        int8.quantise(model)
        return {"INFERENCE_PRECISION_HINT": "f32", **int8.SETTINGS}
    return {"INFERENCE_PRECISION_HINT": "f32"}
