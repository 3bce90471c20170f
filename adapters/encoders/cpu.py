"""The image tower on a CPU, compiled by OpenVINO."""

import sys
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# OpenVINO reports its use over the network, unless it finds this package missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

from clipshift.adapters.cores import usable_cores  # noqa: E402
from clipshift.adapters.encoders import convolutions, disk, int8  # noqa: E402

BATCH = 16  # larger batches only spill out of the caches
GRAPH = 3  # raise it when the traced network changes, so that cached graphs are not used


def has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()


def compile_network(
    network: Callable[[], nn.Module], size: tuple[int, int], fast: bool, cache: Path | None
) -> Callable[[Tensor], Tensor]:
    graph = _graph(network, size, cache)
    # Left alone, OpenVINO picks bf16 where it can, which costs RN50 two points on EuroSAT.
    settings: dict[str, object] = {"INFERENCE_PRECISION_HINT": "f32"}
    if has_bfloat16() and (fast or not convolutions.is_convolutional(graph)):
        settings = {"INFERENCE_PRECISION_HINT": "bf16"}
    elif has_bfloat16():
        convolutions.round_deep_ones(graph)
        settings |= convolutions.SETTINGS
    elif fast and torch.cpu._is_vnni_supported():  # as quick as bf16, but further from the model
        int8.quantise(graph)
        settings |= int8.SETTINGS
    settings["INFERENCE_NUM_THREADS"] = min(torch.get_num_threads(), usable_cores())
    settings["ENABLE_CPU_PINNING"] = False  # the API and the learner share these cores
    compiled, lock = openvino.compile_model(graph, "CPU", settings), threading.Lock()

    def run(pixels: Tensor) -> Tensor:
        with lock:
            return torch.from_numpy(compiled(pixels.contiguous().numpy())[0])

    return run


def _graph(network: Callable[[], nn.Module], size: tuple[int, int], cache: Path | None) -> Any:
    folder = cache and cache / f"{GRAPH}-{openvino.__version__.split('-')[0]}"
    if not (folder and disk.is_whole(folder)):
        module, example = network(), torch.zeros(2, *size, 3, dtype=torch.uint8)
        with warnings.catch_warnings(action="ignore"):  # the tracer's remarks on constant shapes
            graph = openvino.convert_model(module, example_input=example, input=[-1, *size, 3])

        def save(draft: Path) -> None:
            openvino.save_model(graph, draft / "tower.xml", compress_to_fp16=False)

        if not (folder and disk.keep(folder, save)):
            return graph
    # Even if it was made just now: saving changes the last bits, and every start should agree.
    return openvino.Core().read_model(folder / "tower.xml")
