"""Images that the companion answered alone. The full model catches up on those that get a label."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from clipshift.adapters.core.features import MODEL, Images
from clipshift.adapters.core.method import Method
from clipshift.service.broker import Broker, Pool
from clipshift.service.jobs import pixel_key
from clipshift.service.worker.encoder import Encoder
from clipshift.service.worker.history import History
from clipshift.service.worker.shelves import pack_images


@dataclass(frozen=True)
class Skipped:
    """One task's. Nothing of them is stored but a sighting, and their pixels wait in the broker."""

    history: History
    encoder: Encoder
    broker: Broker

    def within_reach(self, method: Method, image_ids: Collection[str]) -> set[str]:
        """Those that can still be encoded."""
        keys = {pixel_key(self.history.task_id, image_id): image_id for image_id in image_ids}
        cached = {keys[key] for key in self.broker.has_pixels(keys, Pool.INPUTS)} if keys else ()
        return {i for i in image_ids if i in cached or self.encoder.knows(method, i)}

    def catch_up(self, method: Method, image_ids: Collection[str]) -> dict[str, bytes]:
        """Entries for those of the images that were skipped, have none, and are within reach."""
        skipped = {i for i, seen in self.history.sightings(image_ids).items() if seen.skipped}
        if not (wanted := sorted(skipped - self.history.find(skipped).keys())):
            return {}
        encode = partial(self.encoder.from_source, method.vocabulary.backbone)
        images = Images.of(
            wanted, {f.name: encode(f, wanted, self._pixels) for f in method.features}
        )
        return pack_images(images[images.features[MODEL].any(1)])

    def _pixels(self, image_ids: Sequence[str]) -> dict[str, bytes]:
        keys = {pixel_key(self.history.task_id, image_id): image_id for image_id in image_ids}
        return {keys[key]: pixels for key, pixels in self.broker.pixels(keys).items()}
