"""Fills an empty Hugging Face cache with random weights of the real architectures.

Every command then runs under the models' usual names, by the code that loads the published files.
"""

import json
import os
import sys
from pathlib import Path

import open_clip
import safetensors.torch
import timm
import torch
from tokenizers.processors import TemplateProcessing

from clipshift.adapters.encoders import companion, original
from clipshift.adapters.encoders.names import SHORT_NAMES

# As open_clip calls them: the architecture, and the tag of its published weights.
KNOWN = {name: source.split(":") for name, source in SHORT_NAMES.items()}
KNOWN["SigLIP2-B-16"] = ["ViT-B-16-SigLIP2", "webli"]
PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")


def snapshot_folder(hub: Path, repository: str, revision: str = "0" * 40) -> Path:
    root = hub / "--".join(["models", *repository.strip("/").split("/")])
    (folder := root / "snapshots" / revision).mkdir(parents=True)
    (root / "refs").mkdir()
    (root / "refs" / "main").write_text(revision)
    return folder


def write_model(hub: Path, architecture: str, tag: str) -> None:
    published = open_clip.get_pretrained_cfg(architecture, tag)
    folder, model = snapshot_folder(hub, published["hf_hub"]), open_clip.create_model(architecture)
    model.logit_scale.data.fill_(100).log_()  # as training leaves it
    safetensors.torch.save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    config = {
        "model_cfg": open_clip.get_model_config(architecture),
        "preprocess_cfg": {key: published[key] for key in PREPROCESSING},
    }
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    if "hf_tokenizer_name" in config["model_cfg"]["text_cfg"]:
        write_tokenizer(folder)


def write_tokenizer(folder: Path) -> None:
    """CLIP's byte pairs, which open_clip ships, framed as SigLIP2 frames a text."""
    pieces = original.load_tokenizer("ViT-B-32:openai").pieces
    pieces.add_special_tokens(["<pad>", "<eos>"])
    ending = [("<eos>", pieces.token_to_id("<eos>"))]
    pieces.post_processor = TemplateProcessing("$A <eos>", special_tokens=ending)
    pieces.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def write_companion(hub: Path) -> None:
    # Its blocks would start all but switched off, and give every image the same features.
    trunk = timm.create_model(companion.ARCHITECTURE, init_values=1.0)
    folder = snapshot_folder(hub, companion.REPOSITORY, companion.REVISION)
    safetensors.torch.save_file(trunk.state_dict(), folder / "model.safetensors")


if __name__ == "__main__":
    if not (cache := os.environ.get("HF_HUB_CACHE")) or Path(cache).exists():
        sys.exit("HF_HUB_CACHE must name a new folder, so that no real weights are replaced.")
    if unknown := set(sys.argv[1:]) - KNOWN.keys():
        sys.exit(f"There is no model {min(unknown)} among {', '.join(KNOWN)}.")
    torch.manual_seed(0)
    write_companion(Path(cache))
    for name in dict.fromkeys(sys.argv[1:]):
        write_model(Path(cache), *KNOWN[name])
    print(f"Wrote the companion and {', '.join(sys.argv[1:])}.")
