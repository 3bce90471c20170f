"""All of a model but its image tower, in a form that a later start reads in a moment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import tokenizers
import torch
from torch import Tensor

from clipshift.adapters.encoders.text_network import Architecture, TextNetwork
from clipshift.adapters.encoders.text_tower import TextTower
from clipshift.adapters.encoders.tokenizer import Conventions, Tokenizer

FORMAT = 1  # raise it when the files change, so that cached ones are not used


@dataclass(frozen=True)
class Facts:
    fingerprint: str
    preprocessing: dict[str, Any]
    logit_scale: float
    architecture: Architecture
    conventions: Conventions

    @property
    def image_size(self) -> tuple[int, int]:
        side = self.preprocessing["size"]
        return (side, side) if isinstance(side, int) else (side[0], side[1])


@dataclass(frozen=True, eq=False)
class Essentials:
    facts: Facts
    text_weights: dict[str, Tensor]
    pieces: tokenizers.Tokenizer

    def text_tower(self, device: torch.device) -> TextTower:
        weights = {name: weight.to(device) for name, weight in self.text_weights.items()}
        tokenizer = Tokenizer(self.pieces, self.facts.conventions)
        return TextTower(TextNetwork(self.facts.architecture, weights), tokenizer)

    def write(self, folder: Path) -> None:
        (folder / "facts.json").write_bytes(msgspec.json.encode(self.facts))
        safetensors.torch.save_file(self.text_weights, folder / "text.safetensors")
        self.pieces.save(str(folder / "tokenizer.json"), pretty=False)

    @classmethod
    def read(cls, folder: Path) -> Essentials:
        """Weights are mapped: of SigLIP2's 786 MB of tokens, only those in use take memory."""
        return cls(
            msgspec.json.decode((folder / "facts.json").read_bytes(), type=Facts),
            safetensors.torch.load_file(folder / "text.safetensors"),
            tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")),
        )
