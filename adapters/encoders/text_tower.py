"""CLIP's text tower, run on prompts in which some tokens are learned vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from clipshift.adapters.encoders import cpu
from clipshift.adapters.encoders.packing import Chunk, Row, packed, padded, slot
from clipshift.adapters.encoders.text_network import Block, TextNetwork
from clipshift.adapters.encoders.tokenizer import Tokenizer
from clipshift.adapters.errors import InvalidTask
from clipshift.adapters.pausing import Pause, never_pause

__all__ = ["Prompts", "Row", "TextTower", "slot"]

# Tokens whose activations (about 0.5 MB each) wait for the backward pass. The rest are recomputed.
RETAINED_TOKENS = 1536
# Tokens in one pass over several contexts. On a CPU, longer ones only spill out of the caches.
PASS_TOKENS = {"cpu": 1024, "cuda": 16_384}


class TextTower:
    def __init__(self, network: TextNetwork, tokenizer: Tokenizer) -> None:
        self._network, self._tokenizer = network, tokenizer
        self._device = network.tokens.device
        self.token_embeddings = network.tokens  # [vocabulary, W]
        self.max_tokens = tokenizer.conventions.length
        self.start_tokens = tokenizer.conventions.start
        self.width = len(network.projection.weight)

    def words(self, text: str) -> list[int]:
        """The tokens of `text` alone, without start and end tokens."""
        return self._tokenizer.words(text)

    def spell(self, token: int) -> str:
        return self._tokenizer.spell(token)

    def row(self, text: str) -> list[int]:
        words, end = self.words(text), self._tokenizer.conventions.end
        if set(words) & {*self.start_tokens, end}:
            raise InvalidTask(f"{text!r} holds a marker that the model's tokenizer reserves.")
        row = [*self.start_tokens, *words, end]
        if len(row) > self.max_tokens:
            raise InvalidTask(
                f"{text!r} is {len(row)} tokens long; the model reads at most {self.max_tokens}."
            )
        return row

    def prompts(self, rows: Sequence[Row], *, pack: bool = True) -> Prompts:
        if max(map(len, rows)) > self.max_tokens:
            raise InvalidTask(
                f"With the learned context, a prompt exceeds the model's {self.max_tokens} tokens."
            )
        causal, pooling = self._network.architecture.causal, self._network.architecture.pooling
        if pack and causal and pooling in ("argmax", "eos"):
            return Prompts(self, list(packed(rows, self._device)))
        pad = self._tokenizer.conventions.pad
        return Prompts(
            self, list(padded(rows, self.max_tokens, pad, pooling, causal, self._device))
        )

    @torch.no_grad()
    def embed(self, texts: Sequence[str], pause: Pause = never_pause) -> Tensor:
        """Unit embeddings [n, d] of plain texts."""
        prompts = self.prompts([self.row(text) for text in texts])
        return prompts(self.token_embeddings[:1], pause, exact=True)

    def run(self, chunk: Chunk, context: Tensor, exact: bool, pause: Pause) -> Tensor:
        """Features [B, n, d], not normalised, of a chunk under each of B contexts [B, L, W]."""
        network, tokens = self._network, chunk.tokens
        words = network.tokens[tokens.clamp_min(0)]  # [S, T, W]
        learned = context[:, (-1 - tokens).clamp_min(0)]  # [B, S, T, W]
        x = torch.where(tokens[..., None] < 0, learned, words)
        x = (x + network.positions[chunk.positions]).flatten(0, 1)

        *blocks, last = network.blocks if exact else self._training_blocks
        for block in blocks:
            x = block(x, chunk.mask)
            pause()
            if x.requires_grad:
                x.register_hook(lambda _: pause())
        x = last.at(chunk.ends.repeat(len(context), 1), x, chunk.mask)
        return network.projection(network.final_norm(x)).view(len(context), -1, self.width)

    @cached_property
    def _training_blocks(self) -> list[Block]:
        """In bf16, where the hardware makes that faster."""
        if self._device.type == "cuda":
            native = torch.cuda.get_device_capability(self._device) >= (8, 0)  # Ampere
        else:
            native = cpu.has_bfloat16()
        return [block.in_bfloat16() if native else block for block in self._network.blocks]


@dataclass(frozen=True)
class Prompts:
    """n prompts, laid out once and then embedded under any context."""

    tower: TextTower
    chunks: list[Chunk]

    def __call__(
        self, context: Tensor, pause: Pause = never_pause, *, exact: bool = False
    ) -> Tensor:
        """Unit embeddings [..., n, d] with the slots filled from `context` [..., L, W]."""
        return F.normalize(self.features(context, pause, exact=exact), dim=-1)

    def features(
        self, context: Tensor, pause: Pause = never_pause, *, exact: bool = False
    ) -> Tensor:
        """As a call, but not normalised. `pause` is called between blocks, in both passes."""
        contexts = context.reshape(-1, *context.shape[-2:])
        training = torch.is_grad_enabled() and context.requires_grad
        parts, tokens = [], 0
        for chunk in self.chunks:
            size, passes = chunk.tokens.numel(), []
            for group in contexts.split(max(1, PASS_TOKENS.get(context.device.type, 0) // size)):
                tokens += len(group) * size
                if training and tokens > RETAINED_TOKENS:
                    part = checkpoint(
                        self.tower.run, chunk, group, exact, pause, use_reentrant=False
                    )
                else:
                    part = self.tower.run(chunk, group, exact, pause)
                passes.append(part)
            parts.append(torch.cat(passes))
        features = torch.cat(parts, dim=1)
        return features.reshape(*context.shape[:-2], *features.shape[1:])
