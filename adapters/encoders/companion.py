"""The companion: DINOv2-small, which sees which images belong together better than CLIP does."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from clipshift.adapters.encoders.attention import attend_once
from clipshift.adapters.encoders.image_tower import FromPixels, ImageTower, TowerPlan
from clipshift.adapters.encoders.memory import release_heap
from clipshift.adapters.encoders.modes import NoRandomStart
from clipshift.adapters.errors import ModelError

ARCHITECTURE = "vit_small_patch14_dinov2"
REPOSITORY = f"timm/{ARCHITECTURE}.lvd142m"
REVISION = "4610ca143709d58a633b6397a74412c2c3842454"  # stored features depend on these weights
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDE = 168  # `python -m benchmarks.companion` weighs it against the others


@dataclass(frozen=True, eq=False)
class Companion:
    fingerprint: str  # of the weights and the input size, so the same on every device
    tower: ImageTower
    width: int = 384

    @property
    def batch_size(self) -> int:
        return self.tower.batch_size

    def __call__(self, pixels: Tensor) -> Tensor:
        """Any model's pixels [N, height, width, 3] uint8 -> unit embeddings [N, width] fp32"""
        planes = pixels.permute(0, 3, 1, 2)
        resized = F.interpolate(planes, self.tower.size, mode="bicubic", antialias=True)
        return self.tower(resized.permute(0, 2, 3, 1))


def companion_plan(device: torch.device, cache: Path | None, side: int = SIDE) -> TowerPlan:
    return TowerPlan(f"dinov2-small-{REVISION[:8]}-{side}", (side, side), device, cache)


def load_companion(device: torch.device, cache: Path | None, side: int = SIDE) -> Companion:
    """Its compiled tower is kept under `cache`."""
    plan = companion_plan(device, cache, side)
    try:
        tower = plan.cached() or plan.build(companion_network(side))
    except Exception as error:  # timm, the hub, torch and OpenVINO each raise their own kinds
        raise ModelError(f"Cannot load the companion {REPOSITORY} on {device}: {error}") from error
    release_heap()
    return Companion(plan.fingerprint, tower)


def download_companion() -> Path:
    return Path(hf_hub_download(REPOSITORY, "model.safetensors", revision=REVISION))


def companion_network(side: int) -> nn.Module:
    import timm  # takes seconds, and a cached graph needs none of it

    weights = {"file": str(download_companion())}
    with NoRandomStart():
        trunk = timm.create_model(
            ARCHITECTURE, pretrained=True, pretrained_cfg_overlay=weights, img_size=side
        )
    return FromPixels(LeanDino(trunk), MEAN, STD).eval().requires_grad_(False)


class LeanDino(nn.Module):
    """Finishes the last block for the class token alone."""

    def __init__(self, trunk: Any) -> None:
        super().__init__()
        self.trunk = trunk

    def forward(self, images: Tensor) -> Tensor:
        x = self.trunk._pos_embed(self.trunk.patch_embed(images))
        *blocks, last = self.trunk.blocks
        for block in blocks:
            x = block(x)
        normed, attention = last.norm1(x), last.attn
        to_query, to_keys, to_values = attention.qkv.weight.chunk(3)
        query_bias, _, value_bias = attention.qkv.bias.chunk(3)
        query = F.linear(normed[:, 0], to_query, query_bias)
        attended = attend_once(query, normed, to_keys, to_values, attention.num_heads) + value_bias
        token = x[:, 0] + last.ls1(attention.proj(attended))
        return self.trunk.norm(token + last.ls2(last.mlp(last.norm2(token))))
