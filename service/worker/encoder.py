"""Images to embeddings, each only once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from clipshift.adapters.encoders import Backbone
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import Image
from clipshift.service.limits import MB
from clipshift.service.worker import metrics, tensors
from clipshift.service.worker.catalog import TaskCache

RECENT_BYTES = 16 * MB  # some thousands of embeddings, for images that are sent again


class DeviceBroken(Exception):
    """The device fails on any image, as CUDA does after some errors. Only a restart mends it."""


def _encode(backbone: Backbone, pixels: Tensor) -> Tensor:
    try:
        return backbone.image(pixels)
    except torch.OutOfMemoryError as error:
        raise ServiceError("unavailable", "The device is out of memory.") from error
    except RuntimeError as error:
        try:
            backbone.image(torch.zeros_like(pixels[:1]))
        except RuntimeError:
            raise DeviceBroken from error
        raise


class Encoder:
    def __init__(self) -> None:
        self.recent = TaskCache(RECENT_BYTES)

    def __call__(self, backbone: Backbone, images: Sequence[tuple[str, Image]]) -> Tensor:
        """[N, d] for pairs of a task id and an image."""
        known: dict[tuple[str, str], Tensor] = {}
        unknown: dict[tuple[str, str], bytes] = {}
        for task_id, image in images:
            if image.embedding:
                row = tensors.from_bytes([image.embedding], torch.float32, backbone.width)[0]
                known[task_id, image.id] = row.to(backbone.device)
            elif (row := self.recent.get(task_id, image.id, backbone.fingerprint)) is not None:
                known[task_id, image.id] = row
            else:
                unknown[task_id, image.id] = image.pixels
        if unknown:
            metrics.BATCH_SIZE.observe(len(unknown))
            with metrics.STAGE_SECONDS.labels("encode").time():
                pixels = tensors.from_bytes(unknown.values(), torch.uint8, *backbone.image.size, 3)
                for key, row in zip(unknown, _encode(backbone, pixels), strict=True):
                    known[key] = row.clone()  # a view would keep its whole batch alive
                    self.recent.put(*key, known[key], backbone.fingerprint)
        return torch.stack([known[task_id, image.id] for task_id, image in images])
