"""CLIP's text tower, run on prompts in which some tokens are learned vectors."""

import copy
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from open_clip.transformer import ResidualAttentionBlock
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from clipshift.adapters.encoders import cpu
from clipshift.adapters.encoders.modes import LinearByOneDNN
from clipshift.adapters.encoders.packing import Chunk, Row, packed, padded, slot
from clipshift.adapters.encoders.vit import outputs_at
from clipshift.adapters.errors import InvalidTask, ModelError
from clipshift.adapters.pausing import Pause, never_pause

__all__ = ["Prompts", "Row", "TextTower", "slot"]

# Tokens whose activations (about 0.5 MB each) wait for the backward pass. The rest are recomputed.
RETAINED_TOKENS = 1536
# Tokens in one pass over several contexts. On a CPU, longer ones only spill out of the caches.
PASS_TOKENS = {"cpu": 1024, "cuda": 16_384}


class TextTower:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._tower = getattr(model, "text", model)
        self._tokenizer, self._tokenizer_lock = tokenizer, threading.Lock()
        if not hasattr(getattr(self._tower, "transformer", None), "resblocks"):
            raise ModelError("This model's text tower does not take learned prompts.")
        self.token_embeddings: Tensor = self._tower.token_embedding.weight  # [vocabulary, W]
        self.max_tokens: int = tokenizer.context_length
        self._device = self.token_embeddings.device
        self._pooling = getattr(self._tower, "pool_type", None) or self._tower.text_pool_type
        self._causal = self._tower.attn_mask is not None
        self._special_tokens = tokenizer.encode("", add_special_tokens=True)
        self.start_tokens: list[int] = self._special_tokens[:-1]  # SigLIP has none
        self.width = self._check_against(model)

    def words(self, text: str) -> list[int]:
        """The tokens of `text` alone, without start and end tokens."""
        with self._tokenizer_lock:
            return self._tokenizer.encode(text)

    def spell(self, token: int) -> str:
        with self._tokenizer_lock:
            return self._tokenizer.decode([token]).strip()

    def row(self, text: str) -> list[int]:
        words = self.words(text)
        if set(words) & set(self._special_tokens):
            raise InvalidTask(f"{text!r} holds a marker that the model's tokenizer reserves.")
        row = [*self.start_tokens, *words, self._special_tokens[-1]]
        if len(row) > self.max_tokens:
            raise InvalidTask(
                f"{text!r} is {len(row)} tokens long; the model reads at most {self.max_tokens}."
            )
        return row

    def prompts(self, rows: Sequence[Row], *, pack: bool = True) -> "Prompts":
        if max(map(len, rows)) > self.max_tokens:
            raise InvalidTask(
                f"With the learned context, a prompt exceeds the model's {self.max_tokens} tokens."
            )
        if pack and self._causal and self._pooling in ("argmax", "eos"):
            return Prompts(self, list(packed(rows, self._device)))
        pad = getattr(self._tokenizer, "pad_token_id", 0) or 0
        layout = padded(rows, self.max_tokens, pad, self._pooling, self._causal, self._device)
        return Prompts(self, list(layout))

    @torch.no_grad()
    def embed(self, texts: Sequence[str], pause: Pause = never_pause) -> Tensor:
        """Unit embeddings [n, d] of plain texts."""
        prompts = self.prompts([self.row(text) for text in texts])
        return prompts(self.token_embeddings[:1], pause, exact=True)

    def run(self, chunk: Chunk, context: Tensor, exact: bool, pause: Pause) -> Tensor:
        """Features [B, n, d], not normalised, of a chunk under each of B contexts [B, L, W]."""
        tower, tokens = self._tower, chunk.tokens
        words = self.token_embeddings[tokens.clamp_min(0)]  # [S, T, W]
        learned = context[:, (-1 - tokens).clamp_min(0)]  # [B, S, T, W]
        x = torch.where(tokens[..., None] < 0, learned, words)
        x = (x + tower.positional_embedding[chunk.positions]).flatten(0, 1)

        rounded = None if exact else self._bfloat16_blocks
        *blocks, last = rounded or tower.transformer.resblocks
        with torch.autocast(self._device.type, torch.bfloat16) if rounded else self._in_fp32():
            for block in blocks:
                x = block(x, attn_mask=chunk.mask)
                pause()
                if x.requires_grad:
                    x.register_hook(lambda _: pause())
            x = _outputs_at_ends(last, x, chunk)

        x, projection = tower.ln_final(x.float()), tower.text_projection
        if isinstance(projection, nn.Linear):
            return projection(x)
        return x if projection is None else x @ projection

    def _in_fp32(self) -> AbstractContextManager[object]:
        on_x86 = self._device.type == "cpu" and cpu.has_onednn()
        return LinearByOneDNN() if on_x86 else nullcontext()

    @cached_property
    def _bfloat16_blocks(self) -> nn.ModuleList | None:
        """A copy for training, where the hardware makes it faster. Residuals stay in fp32."""
        if self._device.type == "cuda":
            native = torch.cuda.get_device_capability(self._device) >= (8, 0)  # Ampere
        else:
            native = cpu.has_bfloat16()
        if not native:
            return None
        blocks = self._tower.transformer.resblocks
        matrices = (weight for weight in blocks.parameters() if weight.ndim == 2)
        rounded = {id(m): nn.Parameter(m.bfloat16(), requires_grad=False) for m in matrices}
        return copy.deepcopy(blocks, memo=rounded)

    @torch.no_grad()
    def _check_against(self, model: Any) -> int:
        """Towers differ and open_clip's internals move; a mismatch must not pass in silence."""
        texts = ["a photo of a dog.", "a photo of two cats on a sofa."]
        expected = model.encode_text(self._tokenizer(texts).to(self._device), normalize=True)
        if not torch.allclose(self.embed(texts), expected, atol=1e-3):
            raise ModelError("This model's text tower does not take learned prompts.")
        return expected.shape[1]


def _outputs_at_ends(block: Any, x: Tensor, chunk: Chunk) -> Tensor:
    """The last block's outputs [B, n, W] at the places where features are read."""
    sequences, length = chunk.tokens.shape
    if sequences > 1 or chunk.mask is None or type(block) is not ResidualAttentionBlock:
        x = block(x, attn_mask=chunk.mask)
        return x.reshape(-1, sequences * length, x.shape[-1])[:, chunk.ends]
    return outputs_at(block, x, chunk.ends, chunk.mask[chunk.ends])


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
