"""The image tower on a CPU, compiled by OpenVINO."""

import contextlib
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

# OpenVINO reports its use over the network, unless it finds this package missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

from clipshift.adapters.encoders import convolutions, int8  # noqa: E402

BATCH = 16  # larger batches only spill out of the caches
GRAPH = 2  # raise it when the traced network changes, so that cached graphs are not used


def has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()


def fast_precision() -> str:
    """bf16 and int8 are about as fast as each other, and bf16 stays closer to the model."""
    return "bf16" if has_bfloat16() else "int8" if torch.cpu._is_vnni_supported() else "f32"


def compile_network(
    network: Callable[[], nn.Module], size: tuple[int, int], fast: bool, cache: Path | None
) -> Callable[[Tensor], Tensor]:
    """`cache` is a folder for this model alone."""
    precision = fast_precision() if fast else "f32"
    settings = {
        # Left alone, OpenVINO picks bf16 where it can, which costs RN50 two points on EuroSAT.
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,  # the API and the learner share these cores
    }
    saved = cache and cache / f"{GRAPH}-{openvino.__version__.split('-')[0]}" / "tower.xml"
    if not (saved and saved.exists()):
        example = torch.zeros(2, *size, 3, dtype=torch.uint8)
        with warnings.catch_warnings(action="ignore"):  # the tracer's remarks on constant shapes
            graph = openvino.convert_model(network(), example_input=example, input=[-1, *size, 3])
        if saved:
            _save(graph, saved)
    # Even if it was made just now: saving changes the last bits, and every start should agree.
    if saved and saved.exists():
        graph = openvino.Core().read_model(saved)
    if precision == "int8":
        int8.quantise(graph)
        settings |= int8.SETTINGS
    elif precision == "f32" and has_bfloat16():
        convolutions.round_deep_ones(graph)
        settings |= convolutions.SETTINGS
    compiled, lock = openvino.compile_model(graph, "CPU", settings), threading.Lock()

    def run(pixels: Tensor) -> Tensor:
        with lock:
            return torch.from_numpy(compiled(pixels.contiguous().numpy())[0])

    return run


def _save(graph: object, path: Path) -> None:
    """Whole or not at all. A full disk, or another worker being first, only costs start-up time."""
    with contextlib.suppress(OSError, RuntimeError):
        path.parents[1].mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parents[1]) as draft:
            openvino.save_model(graph, Path(draft) / path.name, compress_to_fp16=False)
            Path(draft).rename(path.parent)
        for outdated in set(path.parents[1].glob("[0-9]*-*")) - {path.parent}:
            shutil.rmtree(outdated)
