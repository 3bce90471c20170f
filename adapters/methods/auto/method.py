"""The default method. docs/auto.md explains the parts.

Each update refines the labels of the whole buffer afresh, so an early mistake is not inherited.
"""

from dataclasses import replace
from typing import Any, ClassVar

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from clipshift.adapters.core import deferral, method
from clipshift.adapters.core.anything import embed_anything, fit_score, margin_unit, margins
from clipshift.adapters.core.features import MODEL, Features
from clipshift.adapters.core.method import Lesson, Method, State
from clipshift.adapters.core.scoring import Scorer, Scores
from clipshift.adapters.errors import InvalidTask
from clipshift.adapters.methods.auto import text
from clipshift.adapters.methods.auto.format1 import Format1
from clipshift.adapters.methods.auto.head import Head, Memory, Refined
from clipshift.adapters.methods.auto.network import shipped_refiner
from clipshift.adapters.methods.auto.packing import holds, pack, unpack
from clipshift.adapters.methods.auto.prompt import Prompt
from clipshift.adapters.methods.auto.refinement import WARM_UP, refine
from clipshift.adapters.pausing import Pause
from clipshift.adapters.prompts.context import PromptOptions
from clipshift.adapters.teachers import TeacherOptions, Teachers
from clipshift.adapters.vocabulary import Vocabulary

HEAD, MEMORY = "refined", "memory"  # the prefixes of their tensors

WARMING_UP = (
    f"Answers are the model's own until the task has seen {WARM_UP} different images or a label. "
    "They then improve over the next few hundred."
)
WEAK_NAMES = (
    "The class names hardly tell these images apart, so the task cannot learn by itself. Label a "
    "few images of each class, or reword the names to say what can be seen."
)


class AutoOptions(TeacherOptions, PromptOptions):
    learning_rate: float = Field(3e-3, gt=0, le=1)
    pace: float = Field(0.25, gt=0, le=16)
    none_threshold: float | None = Field(None, ge=0, le=1)  # a lower fit is "none of these"
    companion: bool = True
    cascade: bool = False  # the companion answers alone the images that it is sure of


class Auto(Method):
    Options: ClassVar[type[method.Options]] = AutoOptions
    options: AutoOptions
    state_version = 2  # a head of version 1 has three voices and no offsets
    learns_from_stream = True
    obeys_labels = True

    def __init__(self, vocabulary: Vocabulary, options: AutoOptions) -> None:
        super().__init__(vocabulary, options)
        if options.cascade and not options.companion:
            raise InvalidTask("options.cascade: it needs the companion, so set companion to true")
        if options.cascade and self.buffer_size < deferral.WARM_UP:
            raise InvalidTask(
                f"options.cascade: it needs a buffer_size of {deferral.WARM_UP} or more"
            )
        self.cascades = options.cascade
        self.prompt, self.teachers = Prompt(vocabulary, options), Teachers(vocabulary, options)
        self.needs_pixels = bool(self.teachers)
        self.answer_features = [vocabulary.companion()] if options.companion else []
        self.refiner = shipped_refiner(vocabulary.backbone.device)
        self._views = [feature.name for feature in self.features]
        self._described: Tensor | None = None  # read at the first update; answers do without it

    @property
    def _generic(self) -> Tensor:
        return self.vocabulary.backbone.logit_scale * embed_anything(self.vocabulary.backbone)

    def start(self) -> State:
        return State(super().start().tensors | self.prompt.start())

    def carry_over(self, state: State, old: Vocabulary) -> State:
        """Other classes keep the prompt, and get a new head at the next update."""
        lost_a_view = holds(state.tensors, f"{HEAD}.geometry.frames.{len(self._views)}")
        if old.wording == self.vocabulary.wording and not lost_a_view:
            return state
        return State(super().start().tensors | self.prompt.carry_over(state.tensors))

    def learn(self, state: State, lesson: Lesson) -> State | None:
        if self._described is None:
            self._described = text.described(self.vocabulary, lesson.pause)
        words = self.vocabulary.backbone.logit_scale * self._described
        if self.teachers:
            seen, probabilities = self.teachers.consult(lesson)
            words = text.corrected(words, lesson.images[seen], probabilities)
        # Images from before the companion was switched on lack its view.
        views = [view for name in self._views if (view := lesson.features[name]).any(1).all()]
        head, memory, rows, _ = refine(
            self.refiner, views, lesson.labels, words, self._generic, lesson.pause
        )

        tensors = self.prompt.owing(state.tensors, lesson)
        tensors |= {"classes": self._described, "trust": head.trust}
        # For `explain` alone: when the prompt finds time to practise must change no answer.
        tensors["explained"] = F.normalize(
            self._described.lerp(tensors["prompt"], tensors["trust"])
        )
        tensors |= pack(head, HEAD) | pack(memory, MEMORY) | self.refiner.answering_weights()
        return State(tensors, [lesson.image_ids[row] for row in rows.tolist()])

    def owes_practice(self, state: State) -> bool:
        return bool(state.tensors.get("owed", 0))

    def practise(self, state: State, memory: Features, pause: Pause) -> State:
        remembered = unpack(Memory, MEMORY, state.tensors)
        tensors = self.prompt.practise(state.tensors, memory[MODEL], remembered, pause)
        return replace(state, tensors=tensors)

    def scorer(self, state: State, memory: Features) -> Scorer:
        tensors = state.tensors
        learned: Scorer | None = None
        if holds(tensors, HEAD):
            head, remembered = unpack(Head, HEAD, tensors), unpack(Memory, MEMORY, tensors)
            views = self._views[: len(head.geometry.frames)]
            learned = Refined(self.refiner.answering_as(tensors), head, remembered, memory, views)
        elif holds(tensors, "head"):
            learned = Format1(tensors, memory[MODEL], self._generic)
        scale, threshold = self.vocabulary.backbone.logit_scale, self.options.none_threshold or 0.0
        classes = tensors.get("explained", tensors["classes"])
        return Explained(learned, classes, scale, self._generic, threshold)

    def report(self, state: State) -> dict[str, Any]:
        return {"trust": round(float(state.tensors.get("trust", 0)), 4)}

    def advice(self, state: State) -> dict[str, str]:
        labels = state.tensors.get(f"{MEMORY}.labels")
        taught = 0 if labels is None else len(labels[labels >= 0].unique())
        if len(state.image_ids) < WARM_UP and not taught:
            return {"warming_up": WARMING_UP}
        weak = state.tensors.get(f"{HEAD}.verdict.weakness", 0) > 0
        return {"weak_names": WEAK_NAMES} if weak and taught < len(self.vocabulary.ids) else {}


class Explained(Scorer):
    """Adds the prompt's own logits and the threshold. Until something is `learned`, they answer."""

    def __init__(
        self,
        learned: Scorer | None,
        classes: Tensor,
        scale: float,
        generic: Tensor,
        threshold: float,
    ) -> None:
        super().__init__()
        self.learned, self.scale, self.threshold = learned, scale, threshold
        self.classes, self.generic = nn.Buffer(classes), nn.Buffer(generic)
        self.unit = margin_unit(generic)

    def forward(self, features: Features) -> Scores:
        images = features[MODEL]
        prompt_logits = self.scale * (images @ self.classes.T)
        if self.learned:
            scores = self.learned(features)
        else:
            fit = fit_score(margins(images, self.scale * self.classes, self.generic) / self.unit)
            scores = Scores(prompt_logits, fit, fit < 0)
        rejected = scores.rejected | (scores.fit < self.threshold)
        return scores._replace(rejected=rejected, prompt_logits=prompt_logits)
