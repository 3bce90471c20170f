"""uint8 pixels to unit embeddings, on the fastest runtime that the device has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clipshift.adapters.encoders import cpu, cuda, disk


@dataclass(frozen=True)
class ImageTower:
    run: Callable[[Tensor], Tensor]
    size: tuple[int, int]  # height, width
    batch_size: int

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        """[N, height, width, 3] uint8 -> [N, d] fp32"""
        return F.normalize(self._in_batches(pixels, self.batch_size).float())

    def _in_batches(self, pixels: Tensor, size: int) -> Tensor:
        try:
            return torch.cat([self.run(batch) for batch in pixels.split(size)])
        except torch.OutOfMemoryError:
            if min(size, len(pixels)) == 1:
                raise
        # Out here, because the exception's traceback holds on to the failed pass's memory.
        return self._in_batches(pixels, min(size, len(pixels)) // 2)


@dataclass(frozen=True)
class TowerPlan:
    """Which tower to run where. A CPU's graph is kept under `cache`, by the fingerprint."""

    fingerprint: str
    size: tuple[int, int]
    device: torch.device
    cache: Path | None
    fast: bool = False

    @property
    def was_built(self) -> bool:
        return self.device.type != "cuda" and bool(self._folder and self._folder.is_dir())

    def cached(self) -> ImageTower | None:
        if not (self.was_built and self._folder and disk.is_whole(self._folder)):
            return None
        return self._on_cpu(cpu.Graph.read(self._folder))

    def build(self, network: nn.Module) -> ImageTower:
        if self.device.type == "cuda":
            run = cuda.compile_network(network, self.size, self.device)
            return ImageTower(run, self.size, cuda.BATCH)
        return self._on_cpu(cpu.Graph.trace(network, self.size, self._folder))

    @property
    def _folder(self) -> Path | None:
        return self.cache and self.cache / "towers" / self.fingerprint / cpu.GRAPH_VERSION

    def _on_cpu(self, graph: cpu.Graph) -> ImageTower:
        return ImageTower(cpu.CompiledGraph(graph, self.size, self.fast), self.size, cpu.BATCH)


class FromPixels(nn.Module):
    """Normalises inside the model, so that only uint8 travels to the device."""

    mean: Tensor
    std: Tensor

    def __init__(self, visual: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.visual = visual
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.visual((pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std)
