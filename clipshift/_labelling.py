"""A task's methods for its images and labels: from suggestions to a measured accuracy."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import msgspec

from clipshift import _images
from clipshift._handle import Handle, given
from clipshift.errors import invalid, translated
from clipshift.results import Example, ListedImage
from clipshift.service import limits
from clipshift.service.images.files import identify

if TYPE_CHECKING:
    from clipshift._images import ImageLike
    from clipshift.service.results import Purpose, Report, Stats

_NO_LABEL: Any = object()  # since None is a label


class Labelling(Handle):
    def suggestions(self, n: int = 12, purpose: Purpose = "teach") -> list[ListedImage]:
        """Images to label, best first.

        `teach`: those that help most. `measure`: a fair sample of the stream, to label as a
        holdout. `recheck`: labelled images, whose `label` is what the other labels say they are.
        """
        reply = self._ask("GET", "suggestions", params={"n": n, "purpose": purpose})
        return msgspec.convert(reply["suggestions"], list[ListedImage])

    def add_examples(
        self,
        images: ImageLike | Iterable[ImageLike],
        labels: str | Iterable[str | None] | None,
        *,
        holdout: bool | None = None,
    ) -> list[Example]:
        """`labels` has a class id for each image, or one for all. None means background.

        A `holdout` is measured on, and never learned from. By default an image stays as it is,
        and a new one is learned from.
        """
        listed = list(_images.several(images))
        each = self._checked_labels(labels, listed)
        added: list[dict[str, Any]] = []
        for batch in _images.batches(listed):
            own = zip(batch, each[len(added) :], strict=False)
            sent = [label or "" for file, label in own if not file.error]
            fields = {"label": sent} | ({} if holdout is None else {"holdout": [str(holdout)]})
            added += self._upload(["tasks", self.id, "examples"], batch, fields)
        return [*map(Example.of, added)]

    @overload
    def feedback(
        self, image_id: str, label: str | None, *, holdout: bool | None = None
    ) -> Example: ...

    @overload
    def feedback(
        self, image_id: Mapping[str, str | None], *, holdout: bool | None = None
    ) -> list[Example]: ...

    def feedback(
        self,
        image_id: str | Mapping[str, str | None],
        label: str | None = _NO_LABEL,
        *,
        holdout: bool | None = None,
    ) -> Example | list[Example]:
        """Label an image that the task holds; or several, as {image id: label}, all or nothing."""
        if isinstance(image_id, Mapping) != (label is _NO_LABEL):
            raise invalid("Give an image id and its label, or one dict of ids and labels.")
        if not isinstance(image_id, Mapping):
            body = {"image_id": image_id, "label": label, "holdout": holdout}
            return Example.of(self._ask("POST", "feedback", body=body))
        listed = [{"image_id": i, "label": own, "holdout": holdout} for i, own in image_id.items()]
        return [*map(Example.of, self._ask("POST", "feedback", body=listed) if listed else ())]

    def remove_example(self, image_id: str) -> Example:
        """Take a label back, and return it. The image stays."""
        return Example.of(self._ask("DELETE", "examples", image_id))

    def examples(self) -> list[Example]:
        return [*map(Example.of, self._ask("GET", "examples")["examples"])]

    def forget(self, image_id: str) -> list[str]:
        """Forget an image and its label. Returns the snapshots that still hold it."""
        return self._ask("DELETE", "images", image_id)["snapshots"]

    def images(
        self,
        limit: int | None = None,
        *,
        label: str | None = None,
        none: bool | None = None,
        doubtful: bool | None = None,
        changed: bool | None = None,
        labelled: bool | None = None,
        holdout: bool | None = None,
    ) -> list[ListedImage]:
        """Those that the task holds or lately answered, newest first, with its answers now."""
        if limit is not None and not (isinstance(limit, int) and limit >= 1):
            raise invalid("limit must be a whole number from 1, or None.")
        query = given(label=label, none=none, doubtful=doubtful, changed=changed)
        query |= given(labelled=labelled, holdout=holdout)
        found: list[Any] = []
        while True:
            left = limit - len(found) if limit else limits.IMAGES_PER_PAGE
            query["limit"] = min(left, limits.IMAGES_PER_PAGE)
            page = self._ask("GET", "images", params=query)
            found += page["images"]
            if not page["next"] or len(found) == limit:
                return msgspec.convert(found, list[ListedImage])
            query["before"] = page["next"]

    def thumbnail(self, image_id: str) -> bytes:
        """A JPEG, while it is in the service's memory or the task has `keep_thumbnails`."""
        path = "tasks", self.id, "images", image_id, "thumbnail"
        return self._connection.request("GET", *path).content

    def stats(self) -> Stats:
        """Counts of the answers given to all clients, since the last reset or restore."""
        return self._ask("GET", "stats")

    def report(self) -> Report:
        """How the task does on its holdout, with 95% intervals."""
        return self._ask("GET", "report")

    def _checked_labels(self, labels: Any, images: Sequence[ImageLike]) -> list[str | None]:
        """Before the first request, since a later one must not fail after it has been stored."""
        is_one = isinstance(labels, str) or not isinstance(labels, Iterable)
        each = [labels] * len(images) if is_one else list(labels)
        if len(each) != len(images):
            raise invalid(f"There are {len(images)} images and {len(each)} labels. Give one each.")
        class_ids = [entry["id"] for entry in self._ask("GET")["classes"]]
        known = set(class_ids)
        for label in each:
            if label is not None and not (isinstance(label, str) and label in known):
                raise invalid(f"No class has the id {label!r}. The ids begin {class_ids[:10]}.")
        if len(images) > _images.BATCH:
            held = {example.image_id for example in self.examples()}
            if len(held) + len(images) > limits.LABELS:  # some may be among those held
                files = (file for batch in _images.batches(images) for file in batch)
                held |= {identify(file.content) for file in files if not file.error}
                with translated():
                    limits.check_labels(len(held))
        return each
