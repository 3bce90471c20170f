"""The default method: refined pseudo-labels, a SwapPrompt prompt and the memory head.

Each update refines the labels of the whole buffer afresh, so an early mistake is not inherited,
and then takes the few prompt steps that are due. docs/auto.md explains the parts.
"""

import math
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from clipshift.adapters.core import method
from clipshift.adapters.core.anything import embed_anything, fit_score, margins
from clipshift.adapters.core.features import MODEL, Features
from clipshift.adapters.core.labels import UNLABELLED
from clipshift.adapters.core.method import Lesson, Method, State
from clipshift.adapters.core.scoring import Scorer, Scores
from clipshift.adapters.methods.auto import fitting
from clipshift.adapters.methods.auto.fitting import Fit
from clipshift.adapters.methods.auto.head import Head
from clipshift.adapters.methods.auto.text import Text
from clipshift.adapters.methods.swapprompt import swapped_prediction_losses
from clipshift.adapters.prompts.context import (
    MAX_CLASS_STEPS,
    PromptOptions,
    SharedContext,
    Tensors,
    descend,
    last,
    span,
    steps_due,
    untrained,
)
from clipshift.adapters.selection import top_k_per_class
from clipshift.adapters.teachers import TeacherOptions, Teachers
from clipshift.adapters.vocabulary import Vocabulary

TARGET_DECAY = 0.9
TEACHER_SHARE = 0.75  # how far teachers move the logits of an image that they saw


class AutoOptions(TeacherOptions, PromptOptions):
    learning_rate: float = Field(3e-3, gt=0, le=1)
    pace: float = Field(0.25, gt=0, le=16)
    none_threshold: float | None = Field(None, ge=0, le=1)  # a lower fit is "none of these"


class Auto(Method):
    Options: ClassVar[type[method.Options]] = AutoOptions
    options: AutoOptions
    learns_from_stream = True
    obeys_labels = True

    def __init__(self, vocabulary: Vocabulary, options: AutoOptions) -> None:
        super().__init__(vocabulary, options)
        self.context, self.teachers = SharedContext(vocabulary), Teachers(vocabulary, options)
        self.needs_pixels = bool(self.teachers)
        self._text: Text | None = None  # read at the first update; answering does without it

    def start(self) -> State:
        words, initial = self.vocabulary, self.context.initial
        own = {
            "target": initial,
            "prompt": words.zero_shot,  # the class embeddings under the learned context
        }
        return State(super().start().tensors | untrained(context=initial) | own)

    def carry_over(self, state: State, old: Vocabulary) -> State:
        """Other classes keep the prompt, and get a new head at the next update."""
        if old.wording == self.vocabulary.wording:
            return state
        before, new = state.tensors, self.start().tensors
        if not state.steps or before["context"].shape != new["context"].shape:
            return State(new)
        kept = {name: before[name] for name in ("context", "context.moments", "target", "steps")}
        return State(new | kept | {"prompt": self.context.embed(before["context"])})

    def learn(self, state: State, lesson: Lesson) -> State | None:
        self._text = self._text or Text.read(self.vocabulary, lesson.pause)
        advice = self._teachers_say(lesson)
        fit = fitting.fit(lesson.images, lesson.labels, self._text, advice)
        tensors = self._train(state.tensors, fit, self._steps_due(*span(lesson)), lesson)

        scale = self.vocabulary.backbone.logit_scale
        tensors = tensors | fit.head(scale * tensors["prompt"]).tensors()
        tensors["classes"] = F.normalize(
            (fit.text.classes / scale).lerp(tensors["prompt"], fit.trust)
        )
        tensors |= {"trust": torch.tensor(fit.trust)}
        return State(tensors, [lesson.image_ids[row] for row in fit.anchors.tolist()])

    def _steps_due(self, since: int, until: int) -> int:
        classes, pace = len(self.vocabulary.ids), self.options.pace
        if classes <= pace * MAX_CLASS_STEPS:
            return steps_due(since, until, classes, pace)
        # Even one step would hold up every head for seconds, and the head is what gains most.
        interval = math.ceil(classes / pace)
        return int(until // interval > since // interval)

    def _teachers_say(self, lesson: Lesson) -> Tensor | None:
        """Logits [N, C] that move the text's towards the teachers'."""
        if not self.teachers:
            return None
        rows, probabilities = self.teachers.consult(lesson)
        own = self.vocabulary.logits(lesson.images).softmax(1)
        advice = torch.zeros_like(own)
        advice[rows] = TEACHER_SHARE * ((probabilities + 1e-4) / (own[rows] + 1e-4)).log()
        return advice

    def _train(self, tensors: Tensors, fit: Fit, steps: int, lesson: Lesson) -> Tensors:
        """SwapPrompt's steps on each class's surest images.

        An image's second view is its nearest neighbour, if that has its label. This needs no
        pixels and no further encoding.
        """
        usable = ((fit.weights > 0.5) | (fit.labels >= 0)).nonzero()[:, 0]
        if not steps or not len(usable):
            return tensors
        logits = fit.logits
        chosen, labels = top_k_per_class(logits[usable], fit.labels[usable], self.options.top_k)
        rows, guesses = usable[chosen], logits.argmax(1).where(fit.labels == UNLABELLED, fit.labels)
        partners = fit.nearest[rows].where(guesses[fit.nearest[rows]] == labels, rows)
        views = fit.images[torch.stack([rows, partners])]  # [2, n, d]

        def loss(tensors: Tensors) -> Tensor:
            both = [self.context.embed(tensors[n], lesson.pause) for n in ("context", "target")]
            online, target = (self.vocabulary.logits(views, classes) for classes in both)
            return swapped_prediction_losses(online, target, labels, 1.0).mean()

        def follow(tensors: Tensors) -> Tensors:
            return tensors | {"target": tensors["context"].lerp(tensors["target"], TARGET_DECAY)}

        rates = [self.options.learning_rate] * steps
        tensors = last(descend(tensors, loss, rates, after_step=follow))
        return tensors | {"prompt": self.context.embed(tensors["context"], lesson.pause)}

    def report(self, state: State) -> dict[str, Any]:
        return {"trust": round(float(state.tensors.get("trust", 0)), 4)}

    def scorer(self, state: State, memory: Features) -> Scorer:
        return Corrected(self.vocabulary, state, memory[MODEL], self.options.none_threshold or 0.0)


class Corrected(Scorer):
    def __init__(self, vocabulary: Vocabulary, state: State, memory: Tensor, threshold: float):
        super().__init__()
        backbone, self.threshold = vocabulary.backbone, threshold
        self.scale, self.classes = backbone.logit_scale, nn.Buffer(state.tensors["classes"])
        self.anything = nn.Buffer(self.scale * embed_anything(backbone))
        head = Head.load(state.tensors)
        self.corrected = head.classifier(memory, self.anything) if head else None

    def forward(self, features: Features) -> Scores:
        images = features[MODEL]
        prompt_logits = self.scale * (images @ self.classes.T)
        if self.corrected:
            scores = self.corrected(images)
        else:
            margin = margins(images, self.scale * self.classes, self.anything)
            scores = Scores(prompt_logits, fit_score(margin))
        assert scores.fit is not None
        rejected = scores.fit < self.threshold
        if scores.rejected is not None:
            rejected |= scores.rejected
        return scores._replace(rejected=rejected, prompt_logits=prompt_logits)
