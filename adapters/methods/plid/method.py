"""Prompting Language-Informed Distribution (Bao, Chen, Huang and Kong, 2024).

Learns from examples of some state-object pairs, and recognises the other pairs too. Every update
trains afresh on all the examples, so a version carries no optimiser.
"""

from collections.abc import Sequence
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from clipshift.adapters.core import method
from clipshift.adapters.core.method import Classifier, Lesson, Scores, State
from clipshift.adapters.methods.plid.augmix import augmix
from clipshift.adapters.methods.plid.model import Model, Part
from clipshift.adapters.methods.plid.rehearsal import best_bias, hold_back
from clipshift.adapters.methods.zero_shot import ZeroShot
from clipshift.adapters.pausing import Pause, never_pause
from clipshift.adapters.prompts.context import Tensors, descend, last, untrained
from clipshift.adapters.prompts.recipe import annealed, seeded
from clipshift.adapters.selection import examples
from clipshift.adapters.views import Views, or_plain
from clipshift.adapters.vocabulary import Vocabulary, embed_names

BATCH_SIZE = 128
RULED_OUT = -1e4  # added to an infeasible pair's logit; states must stay finite


class PLIDOptions(method.Options):
    steps: int = Field(100, ge=1, le=10_000)
    learning_rate: float = Field(3e-4, gt=0, le=1)
    views: int = Field(2, ge=0, le=16)  # each costs every answer another pass through the tower
    world: Literal["closed", "open"] | None = None  # null: open if the classes are all the pairs
    unseen_bias: float | None = Field(None, ge=-100, le=100)  # null: chosen on held-back examples
    without: list[Part] = Field([], max_length=4)


class PLID(ZeroShot):
    Options: ClassVar[type[method.Options]] = PLIDOptions
    needs_examples = True

    def __init__(self, vocabulary: Vocabulary, options: PLIDOptions) -> None:
        self.vocabulary, self.options = vocabulary, options
        self.model = Model(vocabulary, options.without)
        self.pairs = self.model.pairs
        self.every_class = torch.arange(len(vocabulary.ids), device=vocabulary.backbone.device)
        if options.views and "enhancement" not in options.without:
            name = f"augmix-{options.views}"
            self.answer_views = Views(name, vocabulary.backbone, augmix, options.views)
            self.needs_pixels = True

    def start(self) -> State:
        return State(super().start().tensors | untrained())

    def carry_over(self, state: State, old_ids: Sequence[str]) -> State:
        old, fresh = state.tensors, self.model.parameters()
        if not state.steps or not fresh.keys() <= old.keys():
            return self.start()
        # Each primitive keeps its vector, and a new one starts from its name.
        new_rows, old_rows = (self.pairs.keys[:, None] == old["keys"]).nonzero().T
        table = fresh["table"].index_copy(0, new_rows, old["table"][old_rows])
        learned = {name: old[name] for name in fresh} | {"table": table}
        was_seen = dict(zip(old_ids, old["seen"].tolist(), strict=True))
        seen = old["seen"].new_tensor([was_seen.get(i, False) for i in self.vocabulary.ids])
        progress = {"steps": old["steps"], "clock": torch.tensor(0), "bias": old["bias"]}
        return State(self._ready(learned, seen, never_pause) | progress)

    def learn(self, state: State, lesson: Lesson) -> State | None:
        rows, labels = examples(lesson.labels)
        if lesson.clock <= int(state.tensors["clock"]) or not len(rows):
            return None
        plain = lesson.images[rows]
        views = plain[:, None]
        if self.answer_views:
            views = torch.cat([views, or_plain(lesson.look(self.answer_views, rows), plain)], 1)

        tensors, trainings = self._train(views, labels, lesson.pause), 1
        bias, held = plain.new_zeros(()), hold_back(self.pairs, labels)
        if self.options.unseen_bias is None and held.any() and not tensors["seen"].all():
            rehearsed, trainings = self._train(views[~held], labels[~held], lesson.pause), 2
            bias = best_bias(self._logits(rehearsed, views[held]), labels[held], rehearsed["seen"])
        steps = torch.tensor(state.steps + trainings * self.options.steps)
        return State(tensors | {"bias": bias, "steps": steps, "clock": torch.tensor(lesson.clock)})

    def classifier(self, state: State, memory: Tensor) -> Classifier:
        if not state.steps:
            plain = super().classifier(state, memory)
            return lambda images: plain(_as_views(images)[:, 0])
        tensors, given = state.tensors, self.options.unseen_bias
        offsets = (tensors["bias"] if given is None else given) * ~tensors["seen"]
        if self._world_is_open():
            offsets = offsets + RULED_OUT * tensors["infeasible"]
        return lambda images: Scores(self._logits(tensors, _as_views(images)) + offsets)

    def _world_is_open(self) -> bool:
        objects = len(self.pairs.primitives) - self.pairs.states
        every_pair = len(self.every_class) == self.pairs.states * objects
        return self.options.world == "open" if self.options.world else every_pair

    def _train(self, views: Tensor, labels: Tensor, pause: Pause) -> Tensors:
        taught, targets = labels.unique(return_inverse=True)
        among, chance = self.model.candidates(taught, pause), seeded(0)
        rate, count = self.options.learning_rate, self.options.steps
        steps = annealed(rate, count, torch.arange(len(views)), targets, BATCH_SIZE)
        upcoming = iter(steps)

        def loss(tensors: Tensors) -> Tensor:
            step = next(upcoming)
            return self.model.loss(tensors, among, views[step.rows], step.labels, pause, chance)

        start = self.model.parameters()
        trained = last(descend(untrained(**start), loss, [step.rate for step in steps]))
        learned = {name: trained[name] for name in start}
        return self._ready(learned, torch.isin(self.every_class, taught), pause)

    def _ready(self, learned: Tensors, seen: Tensor, pause: Pause) -> Tensors:
        """The learned tensors, with all that an answer needs from the text tower."""
        among = self.model.candidates(self.every_class, pause)
        classes = self.model.embed_pairs(learned, among, pause, None)
        meanings = embed_names(self.vocabulary.backbone, self.pairs.primitives, ["{}"])
        return learned | {
            "classes": classes,
            "primitives": F.normalize(among.pooling @ classes),
            "keys": self.pairs.keys,
            "seen": seen,
            "infeasible": self.pairs.infeasible(meanings, seen),
        }

    def _logits(self, tensors: Tensors, views: Tensor) -> Tensor:
        images = self.model.embed_images(tensors, views, None)
        pairs, primitives = tensors["classes"], tensors["primitives"]
        return self.model.logits(images, pairs, primitives, self.pairs.parts)


def _as_views(images: Tensor) -> Tensor:
    """[B, V, d]. A stored image has only its plain embedding."""
    return images if images.ndim == 3 else images[:, None]
