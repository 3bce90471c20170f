"""One update: take in new images, learn from the buffer, and check the result."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from clipshift.adapters.core import cascade, retention
from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.deferral import with_cascade
from clipshift.adapters.core.features import Feature, Images
from clipshift.adapters.core.method import Lesson, Method, State
from clipshift.adapters.core.review import Objection, Review, review
from clipshift.adapters.core.version import Version
from clipshift.adapters.pausing import Interrupted, Pause, never_pause

logger = logging.getLogger(__name__)

# A feature [n, width] of the images with the given ids, and zeros where their pixels are gone.
Encode = Callable[[Feature, Sequence[str]], Tensor]


def no_pixels(feature: Feature, image_ids: Sequence[str]) -> Tensor:
    return torch.zeros(len(image_ids), feature.width)


@dataclass(frozen=True)
class Update:
    version: Version  # to answer with from now on, which may be the one before
    buffer: Buffer
    review: Review  # of that version
    withheld: Objection | None = None  # why what was learned is not in it
    enriched: frozenset[str] = frozenset()  # the images that have gained a feature


def update(
    version: Version,
    buffer: Buffer,
    arrivals: Images,
    encode: Encode = no_pixels,
    pause: Pause = never_pause,
    *,
    frozen: bool = False,
) -> Update:
    everything = buffer.admitting(arrivals, pause)
    buffer = _evict(version, everything, pause)
    if frozen or buffer.progress == version.state.progress:
        return _keep(version, buffer, everything.images, None, pause)

    study, withheld = _Study(buffer, encode), None
    try:
        if state := study.learn(version, pause):
            pause()
            candidate = version.followed_by(obeying(version.method, state, buffer), buffer.images)
            candidate = with_cascade(candidate, buffer, pause)
            verdict = review(candidate, study.buffer, pause)
            if not (withheld := verdict.objection):
                return Update(candidate, study.buffer, verdict, None, frozenset(study.enriched))
    except Interrupted:
        raise
    except Exception as error:  # the task keeps answering, and its status says what happened
        logger.exception("learning failed")
        withheld = Objection("failed", f"{type(error).__name__}: {error}")

    if withheld:
        version = _fall_back(version, buffer, everything.images, pause)
    kept = _keep(version, study.buffer, everything.images, withheld, pause)
    return replace(kept, enriched=frozenset(study.enriched))


def has_nothing_to_learn(method: Method, buffer: Buffer) -> bool:
    """Then whatever was learned came from images or labels that have been taken away."""
    # Labels that are set aside count, since a prompt is meant to carry over to other classes.
    examples = [label.label for label in buffer.labels.values() if not label.holdout]
    if method.needs_examples:
        return not any(examples)
    return not examples and len(buffer.images) == len(buffer.labels)


def _evict(version: Version, buffer: Buffer, pause: Pause) -> Buffer:
    stream = buffer.images.without(buffer.labels)
    if (surplus := cascade.surplus(stream)).any():
        buffer, stream = buffer.without(stream[surplus].ids), stream[~surplus]
    ages, size = buffer.progress.images - stream.stamps, version.method.buffer_size
    stay = retention.survivors(version.likeliest_classes(stream, pause), ages, size)
    return buffer if stay.all() else buffer.without(stream[~stay].ids)


def obeying(method: Method, state: State, buffer: Buffer) -> State:
    if not method.obeys_labels:
        return state
    examples = sorted(i for i, label in buffer.labels.items() if not label.holdout)
    return replace(state, obeyed={i: buffer.labels[i].label for i in examples})


def _fall_back(version: Version, buffer: Buffer, held: Images, pause: Pause) -> Version:
    """What answers when an update is withheld. The user's labels still count."""
    state, objection = version.state, review(version, buffer, pause).objection
    # A holdout can arrive after the version that it faults. Zero-shot is then the safe answer.
    if faulted := objection is not None and objection.reason == "worse_on_holdout":
        state = version.method.start()
    state = obeying(version.method, state, buffer)
    changed = faulted or state.obeyed != version.state.obeyed
    return version.followed_by(state, held) if changed else version


def _keep(
    version: Version, buffer: Buffer, held: Images, withheld: Objection | None, pause: Pause
) -> Update:
    """A version that goes on answering may refer to images that have aged out, so those stay."""
    verdict = review(version, buffer, pause)
    needed = held.only(i for i in version.images.ids if i not in buffer.images.places)
    return Update(version, replace(buffer, images=buffer.images.joined(needed)), verdict, withheld)


class _Study:
    """Shows a buffer to a method, and keeps the features that the method asks for."""

    def __init__(self, buffer: Buffer, encode: Encode) -> None:
        self.buffer, self._encode = buffer, encode
        self.enriched: set[str] = set()

    def learn(self, version: Version, pause: Pause) -> State | None:
        method, state, buffer = version.method, version.state, self.buffer
        if has_nothing_to_learn(method, buffer):
            return method.start() if state.steps or len(version.images) else None
        roles = buffer.roles(method.vocabulary.ids)
        rows = (roles.stream | roles.examples).nonzero()[:, 0]
        if not len(rows):
            return None
        shown = buffer.images[rows]
        lesson = Lesson(
            image_ids=shown.ids,
            features=shown.inputs(method.features),
            labels=roles.targets[rows],
            since=state.progress,
            until=buffer.progress,
            look=lambda feature, some: self._look(feature, rows[some]),
            pause=pause,
        )
        learned = method.learn(state, lesson)
        return learned and replace(learned, progress=buffer.progress)

    def _look(self, feature: Feature, rows: Tensor) -> Tensor:
        images = self.buffer.images
        found = images.feature(feature.name, feature.width)[rows]
        missing = ~found.any(1)
        image_ids = [images.ids[row] for row in rows[missing].tolist()]
        found[missing] = self._encode(feature, image_ids).to(found)
        gained = missing & found.any(1)
        if feature.stored and gained.any():
            self.enriched.update(images.ids[row] for row in rows[gained].tolist())
            images = images.with_feature(feature.name, rows[gained], found[gained])
            self.buffer = replace(self.buffer, images=images)
        return found.float()
