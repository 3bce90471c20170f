"""A model as published, loaded by open_clip and taken apart. Importing this takes seconds."""

import hashlib
import json
from pathlib import Path
from typing import Any

import open_clip
import tokenizers
import torch
from huggingface_hub import snapshot_download
from open_clip.modified_resnet import ModifiedResNet
from open_clip.tokenizer import SimpleTokenizer
from open_clip.transformer import QuickGELU
from tokenizers import decoders, pre_tokenizers
from torch import Tensor, nn

from clipshift.adapters.encoders.essentials import Essentials, Facts
from clipshift.adapters.encoders.image_tower import FromPixels
from clipshift.adapters.encoders.modes import NoRandomStart
from clipshift.adapters.encoders.names import FORMS
from clipshift.adapters.encoders.resnet import LeanResNet
from clipshift.adapters.encoders.text_network import Architecture
from clipshift.adapters.encoders.tokenizer import Conventions, Tokenizer
from clipshift.adapters.encoders.vit import LeanSigLIP, LeanViT, is_plain_vit, is_siglip
from clipshift.adapters.errors import ModelError

UNSUITABLE = "This model's text tower does not take learned prompts."
TEXT_PARTS = ("token_embedding.", "positional_embedding", "transformer.", "ln_final.")


def load_model(source: str) -> Any:
    """The frozen open_clip model that `names.source_of` points to."""
    architecture, tag = _split(source)
    # open_clip only warns when the weights were trained with another activation.
    quick_gelu = bool(tag and open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu"))
    if tag and "quickgelu" in architecture and not quick_gelu:
        raise ValueError(f"the {tag} weights were not trained with QuickGELU")
    with NoRandomStart():
        model = open_clip.create_model(
            architecture, tag, force_quick_gelu=quick_gelu, require_pretrained=True
        )
    return model.eval().requires_grad_(False)


def load_tokenizer(source: str) -> Tokenizer:
    architecture, _ = _split(source)
    text = open_clip.get_model_config(architecture)["text_cfg"]
    options, length = text.get("tokenizer_kwargs", {}), text.get("context_length", 77)
    if text.get("tokenizer_mode") or text.get("tokenizer_type"):
        raise ModelError(UNSUITABLE)
    if not (repository := text.get("hf_tokenizer_name")):
        clip = SimpleTokenizer(**options)
        frame = [clip.sot_token_id], clip.eot_token_id, 0, length
        return Tokenizer(_clips_pieces(clip), Conventions(options.get("clean", "lower"), *frame))

    if (folder := architecture.removeprefix("local-dir:")) == architecture:
        folder = snapshot_download(repository, allow_patterns=["*.json", "*.model", "*.txt"])
    pieces, pad = _published_pieces(Path(folder))
    *start, end = pieces.encode("").ids
    frame = start, pad if options.get("strip_sep_token") else end, pad, length
    return Tokenizer(pieces, Conventions(options.get("clean", "whitespace"), *frame))


def essentials_of(model: Any, tokenizer: Tokenizer) -> Essentials:
    tower, preprocessing = getattr(model, "text", model), open_clip.get_model_preprocess_cfg(model)
    try:
        facts = Facts(
            fingerprint=fingerprint_of(model),
            preprocessing=preprocessing,
            logit_scale=model.logit_scale.exp().item(),
            architecture=_text_architecture(tower),
            conventions=tokenizer.conventions,
        )
        essentials = Essentials(facts, _text_weights(tower), tokenizer.pieces)
        _check_against(model, essentials)
    except (AttributeError, KeyError) as error:  # a part that a plain transformer has is missing
        raise ModelError(UNSUITABLE) from error
    return essentials


def image_network(model: Any) -> nn.Module:
    visual, preprocessing = model.visual, open_clip.get_model_preprocess_cfg(model)
    if type(visual) is ModifiedResNet:
        visual = LeanResNet(visual)
    elif is_plain_vit(visual):
        visual = LeanViT(visual)
    elif is_siglip(visual):
        visual = LeanSigLIP(visual)
    return FromPixels(visual, preprocessing["mean"], preprocessing["std"]).eval()


def _split(source: str) -> tuple[str, str | None]:
    if source.startswith(("hf-hub:", "local-dir:")):
        return source, None
    architecture, _, tag = source.partition(":")
    if tag not in open_clip.list_pretrained_tags_by_model(architecture):
        raise ValueError(f"use {FORMS}")
    return architecture, tag


def fingerprint_of(model: nn.Module) -> str:
    preprocessing = open_clip.get_model_preprocess_cfg(model)
    quick_gelu = any(isinstance(module, QuickGELU) for module in model.modules())
    recipe = [preprocessing[key] for key in ("size", "mean", "std", "interpolation", "resize_mode")]
    digest = hashlib.sha256(json.dumps([quick_gelu, recipe]).encode())
    # Hashed by content alone, so that open_clip may rename or reorder its parameters.
    weights = (tensor.flatten().numpy().data for tensor in model.state_dict().values())
    for part in sorted(hashlib.sha256(weight).digest() for weight in weights):
        digest.update(part)
    return digest.hexdigest()[:32]


def _text_architecture(tower: Any) -> Architecture:
    block = tower.transformer.resblocks[0]
    if isinstance(block.mlp.gelu, QuickGELU):
        activation = "quick_gelu"
    else:
        activation = "tanh_gelu" if block.mlp.gelu.approximate == "tanh" else "gelu"
    return Architecture(
        heads=block.attn.num_heads,
        activation=activation,
        epsilon=block.ln_1.eps,
        causal=tower.attn_mask is not None,
        pooling=getattr(tower, "pool_type", None) or tower.text_pool_type,
    )


def _text_weights(tower: Any) -> dict[str, Tensor]:
    weights = {name: w for name, w in tower.state_dict().items() if name.startswith(TEXT_PARTS)}
    projection = tower.text_projection  # a layer, a bare matrix [W, d] or nothing
    if isinstance(projection, nn.Linear):
        matrix, bias = projection.weight, projection.bias
    else:
        width = tower.token_embedding.embedding_dim
        matrix, bias = torch.eye(width) if projection is None else projection.T.contiguous(), None
    weights["text_projection.weight"] = matrix
    weights["text_projection.bias"] = torch.zeros(len(matrix)) if bias is None else bias
    return weights


@torch.no_grad()
def _check_against(model: Any, essentials: Essentials) -> None:
    """Towers differ and open_clip's internals move; a mismatch must not pass in silence."""
    texts = ["a photo of a dog.", "a photo of two cats on a sofa."]
    tower, pad = essentials.text_tower(torch.device("cpu")), essentials.facts.conventions.pad
    rows = [[*row, *[pad] * (tower.max_tokens - len(row))] for row in map(tower.row, texts)]
    expected = model.encode_text(torch.tensor(rows), normalize=True)
    if not torch.allclose(tower.embed(texts), expected, atol=1e-3):
        raise ModelError(UNSUITABLE)


def _clips_pieces(clip: Any) -> tokenizers.Tokenizer:
    """CLIP's own byte pairs, which open_clip holds in another form."""
    pairs = tokenizers.models.BPE(clip.encoder, list(clip.bpe_ranks), end_of_word_suffix="</w>")
    pieces, word = tokenizers.Tokenizer(pairs), tokenizers.Regex(f"(?i){clip.pat.pattern}")
    pieces.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(word, "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    pieces.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Replace("</w>", " ")])
    pieces.add_special_tokens([clip.decoder[token] for token in clip.all_special_ids])
    return pieces


def _published_pieces(folder: Path) -> tuple[tokenizers.Tokenizer, int]:
    """A Hugging Face tokenizer, and the token that it pads with."""
    if not (folder / "tokenizer.json").exists():
        import transformers  # only it reads the older formats

        older = transformers.AutoTokenizer.from_pretrained(folder)
        return older.backend_tokenizer, older.pad_token_id
    pieces = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    pieces.no_padding()
    pieces.no_truncation()
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    pad = settings.get("pad_token") or "<pad>"
    return pieces, pieces.token_to_id(pad if isinstance(pad, str) else pad["content"]) or 0
