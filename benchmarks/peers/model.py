"""What the peers serve: open_clip as its README uses it, with cached class embeddings."""

import base64
import io
import json
import os
import warnings
from collections.abc import Callable

import open_clip
import torch
from PIL import Image

SETTINGS = json.loads(os.environ["PEER"])


def on_onnx_runtime(network: torch.nn.Module) -> Callable[[torch.Tensor], torch.Tensor]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    example = torch.zeros(2, 3, 224, 224)
    batched = {"input_names": ["pixels"], "dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},)}
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(network, (example,), verbose=False, **batched)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # decoding needs the cores
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    return lambda x: torch.from_numpy(session.run(None, {"pixels": x.contiguous().numpy()})[0])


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
        self.encode = self.model.visual.to(self.dtype)
        if SETTINGS["runtime"] == "onnx":
            self.encode = on_onnx_runtime(self.model.visual)

    def decode(self, images: list[str]) -> torch.Tensor:
        files = (io.BytesIO(base64.b64decode(image)) for image in images)
        return torch.stack([self.preprocess(Image.open(file)) for file in files])

    @torch.inference_mode()
    def predict(self, pixels: torch.Tensor) -> list[dict[str, object]]:
        pixels = pixels.to(self.device, self.dtype, memory_format=torch.channels_last)
        passes = [self.encode(part) for part in pixels.split(SETTINGS["pass_size"])]
        images = torch.nn.functional.normalize(torch.cat(passes))
        scores, best = (100 * images.float() @ self.classes.T).softmax(1).max(1)
        labels = [SETTINGS["classes"][index] for index in best.tolist()]
        return [{"label": c, "score": s} for c, s in zip(labels, scores.tolist(), strict=True)]
