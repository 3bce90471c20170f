"""infinity-emb's own server, on open_clip's image tower rewritten in transformers' format.

It answers with embeddings, which spares it the scoring. Its text tower is never called.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from model import SETTINGS, ZeroShot

RENAMED = {
    "conv1": "embeddings.patch_embedding",
    "class_embedding": "embeddings.class_embedding",
    "positional_embedding": "embeddings.position_embedding.weight",
    "transformer.resblocks": "encoder.layers",
    "ln_pre": "pre_layrnorm",
    "ln_post": "post_layernorm",
    "ln_": "layer_norm",
    "attn": "self_attn",
    "c_fc": "fc1",
    "c_proj": "fc2",
}


@torch.no_grad()
def converted(visual: torch.nn.Module) -> transformers.CLIPModel:
    (width, projected), layers = visual.proj.shape, len(visual.transformer.resblocks)
    vision = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    vision |= {"num_attention_heads": width // 64, "patch_size": visual.patch_size[0]}
    config = transformers.CLIPConfig({"num_hidden_layers": 1}, vision, projected)
    model, weights = transformers.CLIPModel(config).eval(), {}
    for name, weight in visual.state_dict().items():
        for old, new in RENAMED.items():
            name = name.replace(old, new)
        if "in_proj_" in name:
            for part, third in zip("qkv", weight.chunk(3), strict=True):
                weights[name.replace("in_proj_", f"{part}_proj.")] = third
        else:
            weights[name] = weight
    model.visual_projection.weight.copy_(weights.pop("proj").T)
    model.vision_model.load_state_dict(weights)
    pixels = torch.randn(1, 3, 224, 224)
    torch.testing.assert_close(model.get_image_features(pixels), visual(pixels), atol=1e-3, rtol=0)
    return model


def write_model(folder: Path) -> None:
    converted(ZeroShot().model.visual.cpu().float()).save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({"<|startoftext|>": 0, "<|endoftext|>": 1}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    tokenizer = transformers.CLIPTokenizer(folder / "vocab.json", folder / "merges.txt")
    transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer).save_pretrained(folder)


if __name__ == "__main__":
    write_model(folder := Path(tempfile.mkdtemp()))
    options = {"model-id": folder, "served-model-name": "clip", "engine": "torch"}
    options |= {"device": SETTINGS["device"], "dtype": SETTINGS["dtype"]}
    options |= {"batch-size": SETTINGS["pass_size"], "log-level": "warning"}
    options |= {"host": "127.0.0.1", "port": SETTINGS["port"]}
    flags = [f"--{name}={value}" for name, value in options.items()]
    flags += ["--no-bettertransformer", "--no-model-warmup"]
    quiet = {"DO_NOT_TRACK": "1", "PYTHONWARNINGS": "ignore"}
    program = Path(sys.executable).with_name("infinity_emb")
    os.execve(program, [program, "v2", *flags], os.environ | quiet)
