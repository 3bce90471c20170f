"""The images that a task holds, and its user's labels for some of them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from clipshift.adapters.core import retention
from clipshift.adapters.core.features import MODEL, Images
from clipshift.adapters.core.labels import BACKGROUND, UNLABELLED, Label, Progress
from clipshift.adapters.encoders import Backbone
from clipshift.adapters.pausing import Pause, never_pause


def no_images(backbone: Backbone) -> Images:
    return Images.of([], {MODEL: torch.empty(0, backbone.width, device=backbone.device)})


@dataclass(frozen=True)
class Roles:
    """What each image of a buffer is for. One whose label's class has gone is for nothing."""

    targets: Tensor  # [N] the user's class index, BACKGROUND or UNLABELLED
    stream: Tensor  # [N] each of these three is a mask
    examples: Tensor
    holdout: Tensor

    @property
    def set_aside(self) -> Tensor:
        return ~(self.stream | self.examples | self.holdout)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Never changed in place. An image's stamp is `progress.images` as it joined."""

    images: Images  # oldest first
    labels: Mapping[str, Label] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)

    @property
    def nbytes(self) -> int:
        return self.images.nbytes

    def roles(self, class_ids: Sequence[str]) -> Roles:
        index = {None: BACKGROUND} | {class_id: i for i, class_id in enumerate(class_ids)}
        usable = {i: label for i, label in self.labels.items() if label.label in index}
        rows, like = self.images.rows_of(usable), self.images.stamps
        targets = torch.full_like(like, UNLABELLED)
        targets[rows] = like.new_tensor([index[label.label] for label in usable.values()])
        stream = torch.ones_like(like, dtype=torch.bool)
        stream[self.images.rows_of(self.labels)] = False
        holdout = torch.zeros_like(stream)
        holdout[rows] = stream.new_tensor([label.holdout for label in usable.values()])
        return Roles(targets, stream, (targets != UNLABELLED) & ~holdout, holdout)

    def admitting(self, arrivals: Images, pause: Pause = never_pause) -> Buffer:
        """With those of a stream's images that repeat no other."""
        arrivals = arrivals.only(i for i in arrivals.ids if i not in self.images.places)
        if not len(arrivals):
            return self
        held, new = (images.features[MODEL].float() for images in (self.images, arrivals))
        novel = arrivals[retention.novel(held, new, pause)].stamped(self.progress.images + 1)
        return Buffer(self.images.joined(novel), self.labels, self.progress.plus(len(novel)))

    def labelling(self, images: Images, labels: Mapping[str, Label]) -> Buffer:
        """With new labels, and those of their `images` that it does not hold yet."""
        changed = sum(self.labels.get(i) != label for i, label in labels.items())
        joined = self.images.joined(images.stamped(self.progress.images, step=0))
        return Buffer(joined, {**self.labels, **labels}, self.progress.plus(labels=changed))

    def merging(self, moves: Mapping[str, str]) -> Buffer:
        """With each label of a class in `moves` given to the class that it maps to."""
        moved = {
            image_id: Label(moves[label.label], label.holdout)
            for image_id, label in self.labels.items()
            if label.label is not None and label.label in moves
        }
        return self.labelling(self.images[:0], moved)

    def without(self, image_ids: Collection[str]) -> Buffer:
        unwanted = set(image_ids)
        labels = {i: label for i, label in self.labels.items() if i not in unwanted}
        progress = self.progress.plus(labels=len(self.labels) - len(labels))
        return Buffer(self.images.without(unwanted), labels, progress)

    def labelled_only(self) -> Buffer:
        """As if the labels had just been given to a new task."""
        labelled = self.images.only(i for i in self.images.ids if i in self.labels)
        return replace(self, images=labelled[:0], labels={}, progress=Progress()).labelling(
            labelled, self.labels
        )
