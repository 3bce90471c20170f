"""uint8 pixels to unit embeddings, on the fastest runtime the device has."""

import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CPU_BATCH = 8  # larger batches only spill out of the caches
GPU_BATCH = 256


class ImageTower:
    def __init__(self, visual: nn.Module, preprocessing: dict[str, Any]) -> None:
        size = preprocessing["size"]
        self.size: tuple[int, int] = (size, size) if isinstance(size, int) else tuple(size)
        self._device = next(visual.parameters()).device
        network = _FromPixels(visual, preprocessing["mean"], preprocessing["std"]).eval()
        self._run: Callable[[Tensor], Tensor]
        if self._device.type == "cpu":
            self._run, self.batch_size = _compile_for_cpu(network, self.size), CPU_BATCH
        else:
            self._run, self.batch_size = _in_half_precision(network, self._device), GPU_BATCH

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        """[N, height, width, 3] uint8 -> [N, d] fp32"""
        features = [self._run(batch) for batch in pixels.split(self.batch_size)]
        return F.normalize(torch.cat(features).float())


class _FromPixels(nn.Module):
    """Normalises inside the model, so that only uint8 travels to the device."""

    mean: Tensor
    std: Tensor

    def __init__(self, visual: nn.Module, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.visual = visual
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.visual((pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std)


def _in_half_precision(network: nn.Module, device: torch.device) -> Callable[[Tensor], Tensor]:
    network.to(device)

    def run(pixels: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.float16):
            return network(pixels.to(device))

    return run


def _compile_for_cpu(network: nn.Module, size: tuple[int, int]) -> Callable[[Tensor], Tensor]:
    # OpenVINO reports its use over the network, unless it finds this package missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    example = torch.zeros(2, *size, 3, dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"):  # the tracer's remarks about constant shapes
        graph = openvino.convert_model(network, example_input=example, input=[-1, *size, 3])
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,  # the API and the learner share these cores
    }
    compiled, lock = openvino.compile_model(graph, "CPU", settings), threading.Lock()

    def run(pixels: Tensor) -> Tensor:
        with lock:
            return torch.from_numpy(compiled(pixels.contiguous().numpy())[0])

    return run
