"""A task that lives in memory and learns in step with its caller, for replays and experiments."""

from collections.abc import Mapping

from clipshift.adapters.core.buffer import Buffer, no_images
from clipshift.adapters.core.features import Images
from clipshift.adapters.core.labels import Label
from clipshift.adapters.core.method import Method
from clipshift.adapters.core.review import Objection
from clipshift.adapters.core.update import Encode, no_pixels, update
from clipshift.adapters.core.version import Version


class Stream:
    """It learns exactly as a served task does whose caller waits for each update.

    `stream.version.score_as_answered(image_ids, features)` answers.
    """

    def __init__(self, method: Method, encode: Encode = no_pixels) -> None:
        self.version = Version.first(method)
        self.buffer = Buffer(no_images(method.vocabulary.backbone))
        self.withheld: Objection | None = None
        self._encode = encode

    def learn(self, images: Images) -> None:
        """From unlabelled images, or those of them that a cascade defers."""
        if routing := self.version.route(images.ids, images.inputs(self.version.method.features)):
            images = routing.arrivals(images.ids, images.features)
        if self.version.method.learns_from_stream and len(images):
            self._update(images)

    def teach(self, images: Images, labels: Mapping[str, Label]) -> None:
        self.buffer = self.buffer.labelling(images, labels)
        self._update(images[:0])

    def _update(self, arrivals: Images) -> None:
        done = update(self.version, self.buffer, arrivals, self._encode)
        self.version, self.buffer, self.withheld = done.version, done.buffer, done.withheld
