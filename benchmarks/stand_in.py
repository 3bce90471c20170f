"""clipshift with a model that costs nothing, to test and measure all that surrounds the model.

python -m benchmarks.stand_in SECONDS_PER_IMAGE serve --port 8000
"""

import sys
import time
from collections.abc import Callable
from dataclasses import asdict

import open_clip
import torch
from torch import Tensor

from clipshift.adapters.core.features import Embedding
from clipshift.adapters.encoders import Backbone, original
from clipshift.adapters.encoders.image_tower import ImageTower
from clipshift.service.cli.main import main
from clipshift.service.worker import models

WIDTH = 512  # as a real model's, so that the store and the queue carry as many bytes
CPU = torch.device("cpu")


def backbone(
    seconds_per_image: float = 0.0,
    hook: Callable[[Tensor], None] | None = None,
    device: torch.device = CPU,
) -> Backbone:
    """A tiny random text tower, and an image tower that sleeps. `hook` sees each batch."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        small = {"width": 64, "layers": 1}
        model = open_clip.CLIP(WIDTH, small | {"patch_size": 32}, small | {"heads": 1})
        model.eval().requires_grad_(False)
        open_clip.set_model_preprocess_cfg(model, asdict(open_clip.transform.PreprocessCfg()))
        projection = torch.randn(8 * 8 * 3, WIDTH)

    essentials = original.essentials_of(model, original.load_tokenizer("ViT-B-32:openai"))

    def run(pixels: Tensor) -> Tensor:
        if hook:
            hook(pixels)
        time.sleep(seconds_per_image * len(pixels))
        return ((pixels[:, ::28, ::28].flatten(1) - 127.5) @ projection).to(device)

    return Backbone(
        name="stand-in",
        fingerprint="stand-in",
        preprocessing={"interpolation": "bicubic", "resize_mode": "shortest", "fill_color": 0},
        image=ImageTower(run, (224, 224), batch_size=32),
        text=essentials.text_tower(device),
        logit_scale=100.0,
        device=device,
    )


def _glance(pixels: Tensor) -> Tensor:
    return torch.nn.functional.normalize(pixels[:, ::14, ::28].flatten(1)[:, :384] - 127.5)


COMPANION = Embedding("companion", 384, ImageTower(_glance, (224, 224), batch_size=32))


def run_clipshift(arguments: list[str], model: Backbone) -> None:
    models.shared_backbone = lambda *_: model
    models.Models.companion = lambda _: COMPANION
    sys.argv = ["clipshift", *arguments]
    main()


if __name__ == "__main__":
    run_clipshift(sys.argv[2:], backbone(float(sys.argv[1])))
