"""Plain CLIP: the class names in the task's templates."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from clipshift.adapters.core import method
from clipshift.adapters.core.method import Classifier, Lesson, Scores, State
from clipshift.adapters.views import Views
from clipshift.adapters.vocabulary import Vocabulary


class ZeroShot:
    Options: ClassVar[type[method.Options]] = method.Options
    state_version: ClassVar[int] = 1
    learns_from_stream: ClassVar[bool] = False
    needs_examples: ClassVar[bool] = False
    needs_pixels = False
    answer_views: Views | None = None

    def __init__(self, vocabulary: Vocabulary, options: method.Options) -> None:
        self.vocabulary = vocabulary

    def start(self) -> State:
        return State({"classes": self.vocabulary.zero_shot})

    def carry_over(self, state: State, old_ids: Sequence[str]) -> State:
        return self.start()

    def learn(self, state: State, lesson: Lesson) -> State | None:
        return None

    def classifier(self, state: State, memory: Tensor) -> Classifier:
        return lambda images: Scores(self.vocabulary.logits(images, state.tensors["classes"]))

    def report(self, state: State) -> dict[str, Any]:
        return {}
