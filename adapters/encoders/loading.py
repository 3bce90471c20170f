"""From a model's name to its two frozen towers, or a refusal."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import snapshot_download
from open_clip.tokenizer import HFTokenizer
from open_clip.transformer import QuickGELU

from clipshift.adapters.encoders.image_tower import FromPixels, ImageTower, build_image_tower, lean
from clipshift.adapters.encoders.modes import NoRandomStart
from clipshift.adapters.encoders.text_tower import TextTower
from clipshift.adapters.errors import ModelError

OPENAI_MODELS = ("ViT-B-16", "ViT-B-32", "ViT-L-14", "RN50")
FAST = "+fast"  # after a name: on a CPU, also take the shortcuts that cost some accuracy


@dataclass(frozen=True, eq=False)
class Backbone:
    name: str
    fingerprint: str  # of the weights and preprocessing, so the same at any precision
    preprocessing: dict[str, Any]
    image: ImageTower
    text: TextTower
    logit_scale: float
    device: torch.device

    @property
    def width(self) -> int:
        """d, the length of an embedding."""
        return self.text.width


def load_backbone(name: str, device: str = "auto", cache: Path | None = None) -> Backbone:
    """Load an OpenAI model by its short name, `name:tag`, `hf-hub:repo` or a local folder.

    Compiled towers are kept under `cache`.
    """
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    fast = name.endswith(FAST)
    try:
        model, tokenizer = load_open_clip(name)
        preprocessing = open_clip.get_model_preprocess_cfg(model)
        fingerprint = _fingerprint(model, preprocessing)
        visual, model.visual = model.visual, None  # so that its weights go once it is compiled
        text = TextTower(model.to(device), tokenizer)
        compiled = cache and cache / "towers" / fingerprint
        network = FromPixels(lean(visual), preprocessing["mean"], preprocessing["std"]).eval()
        side = preprocessing["size"]
        size = (side, side) if isinstance(side, int) else (side[0], side[1])
        image = build_image_tower(lambda: network, size, torch.device(device), fast, compiled)
    except Exception as error:  # open_clip, the hub, torch and OpenVINO each raise their own kinds
        raise ModelError(f"Cannot load the model {name!r} on {device}: {error}") from error
    return Backbone(
        name=name,
        fingerprint=fingerprint,
        preprocessing=preprocessing,
        text=text,
        image=image,
        logit_scale=model.logit_scale.exp().item(),
        device=torch.device(device),
    )


def load_open_clip(name: str) -> tuple[Any, Any]:
    """The frozen open_clip model and its tokenizer."""
    architecture, tag = _resolve(name.removesuffix(FAST))
    # open_clip only warns when the weights were trained with another activation.
    quick_gelu = bool(tag and open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu"))
    with NoRandomStart():
        model = open_clip.create_model(
            architecture, tag, force_quick_gelu=quick_gelu, require_pretrained=True
        )
    return model.eval().requires_grad_(False), _load_tokenizer(architecture)


def _load_tokenizer(architecture: str) -> Any:
    text = open_clip.get_model_config(architecture)["text_cfg"]
    repository = text.get("hf_tokenizer_name")
    if not repository or architecture.startswith("local-dir:"):
        return open_clip.get_tokenizer(architecture)
    # From a folder: given a repository, transformers asks for a config.json that these lack,
    # which fails offline and behind mirrors.
    folder = snapshot_download(repository, allow_patterns=["*.json", "*.model", "*.txt"])
    options = {
        k: v for k, v in text.get("tokenizer_kwargs", {}).items() if k != "trust_remote_code"
    }
    length, mode = text.get("context_length", 77), text.get("tokenizer_mode")
    return HFTokenizer(folder, length, tokenizer_mode=mode, **options)


def _resolve(name: str) -> tuple[str, str | None]:
    if name in OPENAI_MODELS:
        return name, "openai"
    if name.startswith("hf-hub:"):
        return name, None
    if (folder := Path(name).expanduser()).is_dir():
        return f"local-dir:{folder}", None
    architecture, _, tag = name.partition(":")
    architecture = architecture.replace("/", "-")
    if tag not in open_clip.list_pretrained_tags_by_model(architecture):
        raise ValueError(
            f"use {', '.join(OPENAI_MODELS)}, an open_clip name:tag, hf-hub:repo or a folder, "
            "with +fast after it if you like"
        )
    if "quickgelu" in architecture and not open_clip.get_pretrained_cfg(architecture, tag).get(
        "quick_gelu"
    ):
        raise ValueError(f"the {tag} weights were not trained with QuickGELU")
    return architecture, tag


def _fingerprint(model: torch.nn.Module, preprocessing: dict[str, Any]) -> str:
    quick_gelu = any(isinstance(module, QuickGELU) for module in model.modules())
    recipe = [preprocessing[key] for key in ("size", "mean", "std", "interpolation", "resize_mode")]
    digest = hashlib.sha256(json.dumps([quick_gelu, recipe]).encode())
    # Hashed by content alone, so that open_clip may rename or reorder its parameters.
    weights = (tensor.flatten().numpy().data for tensor in model.state_dict().values())
    for part in sorted(hashlib.sha256(weight).digest() for weight in weights):
        digest.update(part)
    return digest.hexdigest()[:32]
