"""Which images the companion answers alone, for every way in. docs/cascade.md has the rules."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from clipshift.adapters.core.features import Features, Images
from clipshift.adapters.core.scoring import Scores
from clipshift.adapters.core.small_head import SmallHead
from clipshift.adapters.labelling.lottery import ticket

CASCADE = "cascade."  # the prefix of its tensors in a state
# A feature [N, 1] of the images that a cascade let through: how many of the stream each stands for.
WEIGHT = "weight"
SAMPLED = 1 / 32  # the share of images that go to the full model however sure the companion is
# A buffer keeps this many doubtful images, or this many for each that was taken in regardless.
DOUBTFUL_IMAGES, DOUBTFUL_RATIO = 384, 1 / 3
LOOKALIKE = 0.9  # the companion's cosine within which an image may be a copy of a labelled one


class Bar(NamedTuple):
    """What an image must clear for the companion to be sure of it."""

    margin: Tensor  # logits by which its best class leads the next, and "none of these"
    familiarity: Tensor  # its likeness to the nearest landmark
    settled: Tensor  # among only so many of the oldest


class Routing(NamedTuple):
    """Who answers each of B images."""

    alone: Tensor  # [B] true where the companion does
    logits: Tensor  # [B, C + 1] the small head's
    weights: Tensor  # [B] one over the chance that such an image is deferred

    @property
    def deferred(self) -> Tensor:
        return ~self.alone

    @property
    def scores(self) -> Scores:
        """The companion's. It never says "none of these", and knows no fit but a lone class's."""
        lone = self.logits.shape[1] == 2
        return Scores(self.logits[:, :-1], self.logits.softmax(1)[:, 0] if lone else None)

    def arrivals(self, image_ids: Sequence[str], features: Features) -> Images:
        """The deferred ones among the B images, which are all that a task can learn from."""
        weighed = Images.of(image_ids, features | {WEIGHT: self.weights[:, None]})
        deferred = zip(image_ids, self.deferred.tolist(), strict=True)
        return weighed.only(dict.fromkeys(image_id for image_id, taken in deferred if taken))


class Cascade(nn.Module):
    def __init__(
        self, tensors: Mapping[str, Tensor], labelled: Sequence[str], looks: Tensor, targets: Tensor
    ) -> None:
        """`looks` [n, 384] are the companion's features of the `labelled` images."""
        super().__init__()
        own = {name.removeprefix(CASCADE): tensor for name, tensor in tensors.items()}
        self.head = SmallHead(own["centre"], own["landmarks"].float(), own["weights"])
        self.bar, self.agreement = Bar(*map(own.__getitem__, Bar._fields)), float(own["agreement"])
        self.labelled = frozenset(labelled)
        self.looks, self.targets = nn.Buffer(looks), nn.Buffer(targets)

    @torch.no_grad()
    def route(
        self, image_ids: Sequence[str], companion: Tensor, among: Collection[int] = ()
    ) -> Routing:
        """From the images' features [B, 384]. It vouches only for the best of all the classes, so
        it defers an image whose best is not `among` those that were asked about."""
        logits = self.head(companion)
        best, margin = lead(logits)
        familiarity = self.head.likeness(companion)[:, : int(self.bar.settled)].amax(1)
        sure = (margin > self.bar.margin) & (familiarity >= self.bar.familiarity)
        # The full model gives a labelled image, or a copy of one, its label.
        disputed = (companion @ self.looks.T > LOOKALIKE) & (self.targets != best[:, None])
        labelled = sure.new_tensor([image_id in self.labelled for image_id in image_ids])
        sure &= ~labelled & ~disputed.any(1) & companion.any(1)
        if among:
            sure &= torch.isin(best, best.new_tensor(list(among)))
        sampled = sure.new_tensor([in_sample(image_id) for image_id in image_ids])
        return Routing(sure & ~sampled, logits, torch.where(sure, 1 / SAMPLED, 1.0))


def in_sample(image_id: str) -> bool:
    # A draw of its own, or the images that are suggested for measuring would all be in it.
    return ticket(f"cascade/{image_id}") < SAMPLED


def surplus(stream: Images) -> Tensor:
    """A mask [N] of the oldest images that were deferred for doubt alone, if there are too many.

    They would crowd out the fair sample, and `auto` learns worse from doubtful images.
    """
    doubtful = stream.feature(WEIGHT, 1)[:, 0] == 1
    rows = doubtful.nonzero()[:, 0].tolist()
    doubtful[[row for row in rows if in_sample(stream.ids[row])]] = False
    room = max(DOUBTFUL_IMAGES, int(DOUBTFUL_RATIO * (~doubtful).sum()))
    return doubtful & (doubtful.flip(0).cumsum(0).flip(0) > room)


def lead(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's best class [B], and its margin [B] over the rest of `logits` [B, C + 1]."""
    highest, best = logits[:, :-1].max(1)
    return best, highest - logits.scatter(1, best[:, None], -torch.inf).amax(1)


def pack(head: SmallHead, landmarks: Tensor, bar: Bar, agreement: Tensor) -> dict[str, Tensor]:
    own = {"centre": head.centre, "landmarks": landmarks, "weights": head.weights}
    own |= bar._asdict() | {"agreement": agreement}
    return {f"{CASCADE}{name}": tensor for name, tensor in own.items()}
