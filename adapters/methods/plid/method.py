"""Prompting Language-Informed Distribution (Bao, Chen, Huang and Kong, 2024).

Learns from examples of some state-object pairs, and recognises the other pairs too. Every update
trains afresh on all the examples, so a version carries no optimiser.
"""

from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from clipshift.adapters.core import method
from clipshift.adapters.core.features import MODEL, Features
from clipshift.adapters.core.method import Lesson, Method, State
from clipshift.adapters.core.scoring import Scorer, Scores
from clipshift.adapters.methods.plid.augmix import augmix
from clipshift.adapters.methods.plid.model import Ingredient, Model
from clipshift.adapters.methods.plid.rehearsal import best_bias, hold_back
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
    unseen_bias: float | None = Field(0.0, ge=-100, le=100)  # null: chosen on held-back examples
    # From a few hundred examples the attention blocks learn little, and they triple the cost.
    without: list[Ingredient] = Field(["enhancement"], max_length=4)


class PLID(Method):
    Options: ClassVar[type[method.Options]] = PLIDOptions
    options: PLIDOptions
    needs_examples = True

    def __init__(self, vocabulary: Vocabulary, options: PLIDOptions) -> None:
        super().__init__(vocabulary, options)
        self.model = Model(vocabulary, options.without)
        self.pairs = self.model.pairs
        self.every_class = torch.arange(len(vocabulary.ids), device=vocabulary.backbone.device)
        if options.views and "enhancement" not in options.without:
            name = f"augmix-{options.views}"
            self.answer_features = [Views(name, vocabulary.backbone, augmix, options.views)]

    def start(self) -> State:
        return State(super().start().tensors | untrained())

    def carry_over(self, state: State, old: Vocabulary) -> State:
        before, fresh = state.tensors, self.model.parameters()
        if not state.steps or not fresh.keys() <= before.keys():
            return self.start()
        # Each primitive keeps its vector, and a new one starts from its name.
        new_rows, old_rows = (self.pairs.keys[:, None] == before["keys"]).nonzero().T
        table = fresh["table"].index_copy(0, new_rows, before["table"][old_rows])
        learned = {name: before[name] for name in fresh} | {"table": table}
        was_seen = dict(zip(old.ids, before["seen"].tolist(), strict=True))
        seen = before["seen"].new_tensor([was_seen.get(i, False) for i in self.vocabulary.ids])
        kept = {"steps": before["steps"], "bias": before["bias"]}
        return State(self._ready(learned, seen, never_pause) | kept)

    def learn(self, state: State, lesson: Lesson) -> State | None:
        rows, labels = examples(lesson.labels)
        if not len(rows):
            return None
        views = self.views(lesson.features)[rows]

        tensors, trainings = self._train(views, labels, lesson.pause), 1
        bias, held = views.new_zeros(()), hold_back(self.pairs, labels)
        if self.options.unseen_bias is None and held.any() and not tensors["seen"].all():
            rehearsed, trainings = self._train(views[~held], labels[~held], lesson.pause), 2
            bias = best_bias(self.logits(rehearsed, views[held]), labels[held], rehearsed["seen"])
        steps = torch.tensor(state.steps + trainings * self.options.steps)
        return State(tensors | {"bias": bias, "steps": steps})

    def scorer(self, state: State, memory: Features) -> Scorer:
        if not state.steps:
            return super().scorer(state, memory)
        tensors, given = state.tensors, self.options.unseen_bias
        offsets = (tensors["bias"] if given is None else given) * ~tensors["seen"]
        if self._world_is_open():
            offsets = offsets + RULED_OUT * tensors["infeasible"]
        return Composed(self, tensors, offsets)

    def views(self, features: Features) -> Tensor:
        """[B, V, d], the plain embedding first."""
        plain = features[MODEL]
        further = (or_plain(features[views.name], plain) for views in self.answer_features)
        return torch.cat([plain[:, None], *further], 1)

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

    def logits(self, tensors: Tensors, views: Tensor) -> Tensor:
        images = self.model.embed_images(tensors, views, None)
        pairs, primitives = tensors["classes"], tensors["primitives"]
        return self.model.logits(images, pairs, primitives, self.pairs.parts)


class Composed(Scorer):
    def __init__(self, plid: PLID, tensors: Tensors, offsets: Tensor) -> None:
        super().__init__()
        self.plid, self.tensors, self.offsets = plid, tensors, nn.Buffer(offsets)

    def forward(self, features: Features) -> Scores:
        return Scores(self.plid.logits(self.tensors, self.plid.views(features)) + self.offsets)
