"""Images to features, each only once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from clipshift.adapters.core import tensor_files
from clipshift.adapters.core.features import Feature, Features
from clipshift.adapters.core.method import Method
from clipshift.adapters.encoders import Backbone
from clipshift.adapters.encoders.clock import timed
from clipshift.adapters.pausing import Pause, never_pause
from clipshift.service.errors import ServiceError
from clipshift.service.images import decoding
from clipshift.service.jobs import Image
from clipshift.service.limits import MB
from clipshift.service.worker import metrics
from clipshift.service.worker.cache import TaskCache

RECENT_BYTES = 16 * MB  # some thousands of embeddings, for images that are sent again

PixelSource = Callable[[Sequence[str]], Mapping[str, bytes]]  # for those of the ids that it has


class Archive(Protocol):
    """Features that outlive the process."""

    def get(self, key: str) -> bytes | None: ...

    def set(self, key: str, value: bytes) -> object: ...


class Encoder:
    def __init__(self, archive: Archive | None = None) -> None:
        self.recent, self._archive = TaskCache(RECENT_BYTES), archive

    def __call__(
        self, backbone: Backbone, feature: Feature, images: Sequence[tuple[str, Image]]
    ) -> Tensor:
        """[N, width] for pairs of a task id and an image, which was decoded for `backbone`."""
        rows = {
            (task_id, image.id): image.features.get(feature.name)
            or self._recall(task_id, _key(backbone, feature, image.id))
            for task_id, image in images
        }
        unknown = {(t, image.id): image.pixels for t, image in images if not rows[t, image.id]}
        if not all(unknown.values()):
            raise ServiceError("unavailable", "An image has just left the cache. Try again.")
        if unknown:
            metrics.BATCH_SIZE.observe(len(unknown))
            with timed(backbone.device, metrics.STAGE_SECONDS.labels("encode").observe):
                encoded = _encode(backbone, feature, [i for _, i in unknown], unknown.values())
            for (task_id, image_id), row in zip(unknown, encoded, strict=True):
                rows[task_id, image_id] = row
                key = _key(backbone, feature, image_id)
                self.recent.put(task_id, key, memoryview(row))
                self._file(key, row)
        return _stack((rows[t, image.id] for t, image in images), backbone, feature)

    def features(self, method: Method, task_id: str, images: Sequence[Image]) -> Features:
        """All that the method needs to answer."""
        backbone, pairs = method.vocabulary.backbone, [(task_id, image) for image in images]
        return {feature.name: self(backbone, feature, pairs) for feature in method.features}

    def knows(self, method: Method, image_id: str) -> bool:
        """Whether the archive can stand in for the image's pixels."""
        keys = (_key(method.vocabulary.backbone, f, image_id) for f in method.features)
        return all(self._archived(key) for key in keys)

    def from_source(
        self,
        backbone: Backbone,
        feature: Feature,
        image_ids: Sequence[str],
        source: PixelSource,
        pause: Pause = never_pause,
    ) -> Tensor:
        """[N, width], a pass at a time, with zeros for the images whose pixels are gone."""
        rows = {i: self._archived(_key(backbone, feature, i)) for i in image_ids}
        unknown = [image_id for image_id, row in rows.items() if not row]
        for start in range(0, len(unknown), feature.batch_size):
            if pixels := source(unknown[start : start + feature.batch_size]):
                encoded = _encode(backbone, feature, list(pixels), pixels.values())
                for image_id, row in zip(pixels, encoded, strict=True):
                    rows[image_id] = row
                    if feature.stored:
                        self._file(_key(backbone, feature, image_id), row)
            pause()
        return _stack((rows[image_id] for image_id in image_ids), backbone, feature)

    def _recall(self, task_id: str, key: str) -> bytes:
        return bytes(self.recent.get(task_id, key) or self._archived(key))

    def _archived(self, key: str) -> bytes:
        return (self._archive is not None and self._archive.get(key)) or b""

    def _file(self, key: str, row: bytes) -> None:
        if self._archive is not None:
            self._archive.set(key, row)


def _key(backbone: Backbone, feature: Feature, image_id: str) -> str:
    # With the name, since it also says in which precision the weights run.
    return f"{decoding.RECIPE}/{backbone.name}/{backbone.fingerprint}/{feature.name}/{image_id}"


def _encode(
    backbone: Backbone, feature: Feature, image_ids: Sequence[str], pixels: Iterable[bytes]
) -> list[bytes]:
    stacked = tensor_files.from_rows(pixels, torch.uint8, *backbone.image.size, 3)
    try:
        return tensor_files.to_rows(feature.encode(image_ids, stacked), torch.float32)
    except torch.OutOfMemoryError as error:
        raise ServiceError("unavailable", "The device is out of memory.") from error


def _stack(rows: Iterable[bytes], backbone: Backbone, feature: Feature) -> Tensor:
    zeros = bytes(feature.width * torch.float32.itemsize)
    stacked = tensor_files.from_rows((row or zeros for row in rows), torch.float32, feature.width)
    return stacked.to(backbone.device)
