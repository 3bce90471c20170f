"""Encodes no more of each image than its answer needs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from clipshift.adapters.core.cascade import Routing
from clipshift.adapters.core.features import COMPANION, Feature, Features
from clipshift.adapters.core.version import Version
from clipshift.adapters.encoders import Backbone
from clipshift.service.jobs import Image
from clipshift.service.worker.encoder import Encoder


@dataclass(eq=False)
class Question:
    """Some images for one version. `encode` fills in the last two fields."""

    task_id: str
    version: Version
    images: Sequence[Image]
    among: Collection[str] = ()
    features: Features = field(default_factory=dict)  # zeros where the answer does without one
    routing: Routing | None = None


def encode(encoder: Encoder, backbone: Backbone, questions: Sequence[Question]) -> None:
    """The companion goes first, since a cascade's choice rests on it."""
    _encode(encoder, backbone, questions, companion=True)
    for question in questions:
        image_ids = [image.id for image in question.images]
        question.routing = question.version.route(image_ids, question.features, question.among)
    _encode(encoder, backbone, questions, companion=False)


def _encode(
    encoder: Encoder, backbone: Backbone, questions: Sequence[Question], *, companion: bool
) -> None:
    """With one pass for all the images that need the same feature."""
    wanted: Mapping[Feature, dict[Question, Sequence[int]]] = defaultdict(dict)
    for question in questions:
        routing, everyone = question.routing, range(len(question.images))
        rows = routing.deferred.nonzero()[:, 0].tolist() if routing else everyone
        for feature in question.version.method.features:
            if (feature.name == COMPANION) == companion:
                wanted[feature][question] = rows
    for feature, asked in wanted.items():
        images = [(q.task_id, q.images[row]) for q, rows in asked.items() for row in rows]
        shares = encoder(backbone, feature, images).split([len(rows) for rows in asked.values()])
        for question, share in zip(asked, shares, strict=True):
            if question.routing:
                blank = torch.zeros(len(question.images), feature.width, device=share.device)
                share = blank.index_put((question.routing.deferred,), share)
            question.features[feature.name] = share
