"""Classify images with a downloaded snapshot and plain open_clip. It does not need clipshift.

    pip install open_clip_torch
    python open_clip_snapshot.py waste-v1.safetensors a.jpg b.jpg

It uses the class embeddings alone. docs/integrations.md says what that leaves out.
"""

import argparse
import json
from pathlib import Path

import open_clip
import torch
from PIL import Image, ImageOps
from safetensors import safe_open


def load_model(name):
    """`name` is as clipshift spells it: a short name, name:tag, hf-hub:repo or a folder."""
    name = name.removesuffix("+fast")  # the same weights, at a lower precision
    if name == "SigLIP2-B-16":
        name = "hf-hub:timm/ViT-B-16-SigLIP2"
    if name.startswith("hf-hub:"):
        return open_clip.create_model_from_pretrained(name)
    if Path(name).is_dir():
        return open_clip.create_model_from_pretrained(f"local-dir:{name}")
    architecture, _, tag = name.partition(":")
    tag = tag or "openai"
    # Without this, open_clip would run OpenAI's weights with the wrong activation.
    quick_gelu = open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu", False)
    return open_clip.create_model_from_pretrained(architecture, tag, force_quick_gelu=quick_gelu)


@torch.no_grad()
def classify(snapshot, paths):
    """Yields each image's label and score."""
    with safe_open(snapshot, "pt") as file:
        class_embeddings = file.get_tensor("class_embeddings")  # [classes, d]
        spec = json.loads(file.metadata()["spec"])
        logit_scale = json.loads(file.metadata()["logit_scale"])
    model, preprocess = load_model(spec["model"])
    model.eval()
    for path in paths:
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        embedding = model.encode_image(preprocess(image)[None], normalize=True)[0]
        score, best = (logit_scale * class_embeddings @ embedding).softmax(0).max(0)
        yield spec["classes"][best]["id"], score.item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("snapshot")
    parser.add_argument("images", nargs="+")
    given = parser.parse_args()
    answers = classify(given.snapshot, given.images)
    for path, (label, score) in zip(given.images, answers, strict=True):
        print(f"{path}\t{label}\t{score:.4f}")
