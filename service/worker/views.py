"""Encodes further views of images, in the background, from the pixels that are still around."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from PIL import Image

from clipshift.adapters.views import Views
from clipshift.service.broker import Broker
from clipshift.service.jobs import pixel_key
from clipshift.service.worker import metrics, tensors

# (task id, the pixels' height and width, views, image ids) -> (image id, fp16 [count, d]) for each
# image that is still around. It is lazy, so that its caller can pause between images.
ViewSource = Callable[[str, tuple[int, int], Views, Sequence[str]], Iterator[tuple[str, bytes]]]


def from_broker(broker: Broker) -> ViewSource:
    def source(
        task_id: str, size: tuple[int, int], views: Views, image_ids: Sequence[str]
    ) -> Iterator[tuple[str, bytes]]:
        for group in in_groups(views, image_ids):
            found = broker.pixels(pixel_key(task_id, image_id) for image_id in group)
            pixels = {i: found[key] for i in group if (key := pixel_key(task_id, i)) in found}
            metrics.PIXELS_MISSING.inc(len(group) - len(pixels))
            yield from encode_views(views, pixels, size).items()

    return source


def in_groups(views: Views, image_ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """As many images at a time as fill one pass through the tower."""
    step = max(1, views.backbone.image.batch_size // views.count)
    return (image_ids[start : start + step] for start in range(0, len(image_ids), step))


def encode_views(views: Views, pixels: dict[str, bytes], size: tuple[int, int]) -> dict[str, bytes]:
    if not pixels:
        return {}
    rendered = [
        np.asarray(view)
        for image_id, data in pixels.items()
        for view in views.render(image_id, Image.frombytes("RGB", size[::-1], data))
    ]
    embeddings = views.backbone.image(torch.from_numpy(np.stack(rendered))).split(views.count)
    return {i: tensors.to_bytes(e, torch.float16) for i, e in zip(pixels, embeddings, strict=True)}
