"""Images on disk and their features, which are kept from one run to the next."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cachetools import LRUCache
from torch import Tensor

from clipshift.adapters.core.features import Feature, Features
from clipshift.adapters.cores import usable_cores
from clipshift.adapters.encoders import Backbone
from clipshift.service.errors import ServiceError
from clipshift.service.images import decoding
from clipshift.service.images.files import identify, read_image_file
from clipshift.service.worker.encoder import Archive, Encoder
from clipshift.service.worker.models import describe_model

GROUP = 32


class Library:
    def __init__(self, backbone: Backbone, archive: Archive) -> None:
        self._backbone, self._encoder = backbone, Encoder(archive)
        self._recipe = describe_model(backbone).preprocessing
        self._paths: dict[str, Path] = {}
        self._errors: dict[str, ServiceError] = {}
        self._decoded: LRUCache[str, bytes] = LRUCache(GROUP)  # for a group's further features
        self._pool = ThreadPoolExecutor(usable_cores())

    def read(
        self,
        paths: Sequence[Path],
        wanted: Sequence[Feature],
        advance: Callable[[int], None] = lambda _: None,
    ) -> Iterator[str | ServiceError]:
        """Each file's image id, once it has the `wanted` features; or why it is no image."""
        for start in range(0, len(paths), GROUP):
            found = list(self._pool.map(self._identify, paths[start : start + GROUP]))
            self.features(wanted, [item for item in found if isinstance(item, str)])
            yield from (self._errors.get(i, i) if isinstance(i, str) else i for i in found)
            advance(len(found))

    def features(self, wanted: Sequence[Feature], image_ids: Sequence[str]) -> Features:
        return {feature.name: self.encode(feature, image_ids) for feature in wanted}

    def encode(self, feature: Feature, image_ids: Sequence[str]) -> Tensor:
        return self._encoder.from_source(self._backbone, feature, image_ids, self._pixels)

    def _identify(self, path: Path) -> str | ServiceError:
        try:
            image_id = identify(read_image_file(path))
        except ServiceError as error:
            return error
        self._paths[image_id] = path
        return image_id

    def _pixels(self, image_ids: Sequence[str]) -> dict[str, bytes]:
        found = {i: self._decoded[i] for i in image_ids if i in self._decoded}
        others = [image_id for image_id in image_ids if image_id not in found]
        for image_id, pixels in zip(others, self._pool.map(self._decode, others), strict=True):
            if pixels:
                found[image_id] = self._decoded[image_id] = pixels
        return found

    def _decode(self, image_id: str) -> bytes | None:
        try:
            return decoding.decode(read_image_file(self._paths[image_id]), self._recipe).pixels
        except ServiceError as error:
            self._errors[image_id] = error
            return None
