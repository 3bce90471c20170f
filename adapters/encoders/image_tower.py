"""uint8 pixels to unit embeddings, on the fastest runtime that the device has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from open_clip.modified_resnet import ModifiedResNet
from torch import Tensor, nn

from clipshift.adapters.encoders import cpu, cuda
from clipshift.adapters.encoders.resnet import LeanResNet
from clipshift.adapters.encoders.vit import LeanViT, is_plain_vit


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


def build_image_tower(
    network: Callable[[], nn.Module],
    size: tuple[int, int],
    device: torch.device,
    fast: bool,
    cache: Path | None,
) -> ImageTower:
    """`network` is called only if `cache`, a folder for this model alone, does not serve."""
    if device.type == "cuda":
        return ImageTower(cuda.compile_network(network(), size, device), size, cuda.BATCH)
    return ImageTower(cpu.compile_network(network, size, fast, cache), size, cpu.BATCH)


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


def lean(visual: nn.Module) -> nn.Module:
    if type(visual) is ModifiedResNet:
        return LeanResNet(visual)
    return LeanViT(visual) if is_plain_vit(visual) else visual
