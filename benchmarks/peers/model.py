"""What both peers serve: open_clip as its README uses it, with cached class embeddings."""

import base64
import io
import json
import os

import open_clip
import torch
from PIL import Image

SETTINGS = json.loads(os.environ["PEER"])


class ZeroShot:
    def __init__(self) -> None:
        name, tag, self.device = SETTINGS["architecture"], SETTINGS["tag"], SETTINGS["device"]
        model, self.preprocess = open_clip.create_model_from_pretrained(
            name, tag, device=self.device
        )
        self.model = model.eval().to(memory_format=torch.channels_last)
        prompts = open_clip.get_tokenizer(name)([f"a photo of a {c}." for c in SETTINGS["classes"]])
        with torch.inference_mode():
            self.classes = model.encode_text(prompts.to(self.device), normalize=True)
        self.dtype = getattr(torch, SETTINGS["dtype"])
        self.model.visual.to(self.dtype)

    def decode(self, images: list[str]) -> torch.Tensor:
        files = (io.BytesIO(base64.b64decode(image)) for image in images)
        return torch.stack([self.preprocess(Image.open(file)) for file in files])

    @torch.inference_mode()
    def predict(self, pixels: torch.Tensor) -> list[dict[str, object]]:
        pixels = pixels.to(self.device, self.dtype, memory_format=torch.channels_last)
        passes = pixels.split(8 if self.device == "cpu" else 256)  # as clipshift does: it is faster
        images = torch.cat([self.model.encode_image(p, normalize=True) for p in passes]).float()
        scores, best = (100 * images @ self.classes.T).softmax(1).max(1)
        labels = [SETTINGS["classes"][index] for index in best.tolist()]
        return [{"label": c, "score": s} for c, s in zip(labels, scores.tolist(), strict=True)]
