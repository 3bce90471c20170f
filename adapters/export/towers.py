"""The encoders as ONNX graphs, from a model's pixels to the features that scorers read."""

from collections.abc import Callable
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from onnx import ModelProto
from torch import Tensor, nn

from clipshift.adapters.core.features import MODEL, Embedding, Feature
from clipshift.adapters.encoders import Backbone, Companion, companion, cpu, disk
from clipshift.adapters.encoders.names import source_of
from clipshift.adapters.errors import ModelError, NotExportable
from clipshift.adapters.export import graphs

PIXELS = "pixels"
# Raise the number when this package writes other graphs, so that cached ones are not used.
VERSION = f"1-{cpu.GRAPH_VERSION}-{torch.__version__}"


def tower_graph(feature: Feature, backbone: Backbone, cache: Path | None) -> ModelProto:
    """The same for every task, and slow to trace, so it is kept under `cache`."""
    size = backbone.image.size
    if feature.name == MODEL:
        return _kept(lambda: _model(backbone), MODEL, size, backbone.fingerprint, cache)
    if not (isinstance(feature, Embedding) and isinstance(tower := feature.tower, Companion)):
        raise NotExportable(f"a file has no encoder for its feature {feature.name!r}.")
    key = f"{tower.fingerprint}-from-{size[0]}x{size[1]}"
    return _kept(lambda: _companion(tower, size), feature.name, size, key, cache)


def _kept(
    build: Callable[[], nn.Module], name: str, size: tuple[int, int], key: str, cache: Path | None
) -> ModelProto:
    folder = cache and cache / "onnx" / key / VERSION
    if folder and disk.is_whole(folder):
        return onnx.load(folder / "tower.onnx")
    graph = graphs.trace(_UnitLength(build()), {PIXELS: _probes(size)}, [name])
    if folder:
        disk.keep(folder, lambda draft: onnx.save(graph, draft / "tower.onnx"))
    return graph


def _model(backbone: Backbone) -> nn.Module:
    from clipshift.adapters.encoders import original  # takes seconds

    try:
        model = original.load_model(source_of(backbone.name))
    except Exception as error:  # open_clip, the hub and torch each raise their own kinds
        raise ModelError(f"Cannot load the model {backbone.name!r}: {error}") from error
    if original.fingerprint_of(model) != backbone.fingerprint:
        raise NotExportable(f"the published weights of {backbone.name} are no longer the task's.")
    return original.image_network(model)


def _companion(tower: Companion, size: tuple[int, int]) -> nn.Module:
    side, _ = tower.tower.size
    return nn.Sequential(Resize(size, (side, side)), companion.companion_network(side))


def _probes(size: tuple[int, int]) -> Tensor:
    chance = torch.Generator().manual_seed(0)
    return torch.randint(256, (3, *size, 3), dtype=torch.uint8, generator=chance)


class _UnitLength(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        return (F.normalize(self.network(pixels)),)


class Resize(nn.Module):
    """The companion's antialiased resize of bytes, as two matrix products.

    ONNX's own operator is missing from many runtimes, and does not round after each direction.
    """

    def __init__(self, size: tuple[int, int], wanted: tuple[int, int]) -> None:
        super().__init__()
        self.down, self.across = (
            nn.Buffer(_weights(a, b)) for a, b in zip(size, wanted, strict=True)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        """[N, H, W, 3] uint8 -> [N, h, w, 3], whole numbers in fp32"""
        planes = pixels.permute(0, 3, 1, 2).float()
        narrow = _as_bytes(planes @ self.across.T)
        return _as_bytes(self.down @ narrow).permute(0, 2, 3, 1)


def _weights(length: int, wanted: int) -> Tensor:
    """[wanted, length]. A resize is linear, so its matrix is what it makes of the identity."""
    identity = torch.eye(length)[None, None]
    return F.interpolate(identity, (wanted, length), mode="bicubic", antialias=True)[0, 0]


def _as_bytes(values: Tensor) -> Tensor:
    return (values + 0.5).floor().clamp(0, 255)
