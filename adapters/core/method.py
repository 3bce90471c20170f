"""What every adaptation method is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from clipshift.adapters.core import retention
from clipshift.adapters.core.cascade import CASCADE
from clipshift.adapters.core.features import MODEL, Embedding, Feature, Features
from clipshift.adapters.core.labels import Progress
from clipshift.adapters.core.scoring import Linear, Scorer
from clipshift.adapters.pausing import Pause
from clipshift.adapters.vocabulary import Vocabulary


class Options(BaseModel):
    """The options of every method. Each adds its own in a subclass."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # By default it depends on the number of classes.
    buffer_size: int | None = Field(None, ge=16, le=retention.MAX_SIZE)
    keep_thumbnails: bool = False  # in a service's store, and not only in its memory


@dataclass(frozen=True)
class State:
    """All that a method has learned. Never changed in place.

    `tensors["classes"]` is always there: class embeddings [C, d] that classify by dot product.
    A tensor whose name starts with "memory." has one row for each of `image_ids`. The images'
    features are stored apart, and `without` can drop any row, so rows must not refer to each
    other by position.
    """

    tensors: dict[str, Tensor]
    image_ids: Sequence[str] = field(default_factory=list)
    # The core fills in these two.
    progress: Progress = field(default_factory=Progress)  # the buffer's, when this was learned
    obeyed: Mapping[str, str | None] = field(default_factory=dict)  # labels, by image id

    @property
    def steps(self) -> int:
        """Gradient steps taken so far."""
        return int(self.tensors.get("steps", 0))

    def without_cascade(self) -> State:
        tensors = {name: t for name, t in self.tensors.items() if not name.startswith(CASCADE)}
        return replace(self, tensors=tensors)

    def without(self, image_id: str) -> State:
        """A cascade goes altogether, since the image may be among its landmarks."""
        kept = [row for row, other in enumerate(self.image_ids) if other != image_id]
        tensors = {
            name: tensor[kept] if name.startswith("memory.") else tensor
            for name, tensor in self.without_cascade().tensors.items()
        }
        obeyed = {other: label for other, label in self.obeyed.items() if other != image_id}
        image_ids = [self.image_ids[row] for row in kept]
        return replace(self, tensors=tensors, image_ids=image_ids, obeyed=obeyed)


@dataclass(frozen=True)
class Lesson:
    """What there is to learn from: the stream's images and the user's examples, oldest first."""

    image_ids: Sequence[str]
    features: Features  # the method's `features` of N >= 1 images
    labels: Tensor  # [N] the user's class index, BACKGROUND or UNLABELLED
    since: Progress  # what the state has already learned from
    until: Progress
    # A further feature [len(rows), width], encoded on first use and then kept. An image whose
    # pixels are gone has zeros.
    look: Callable[[Feature, Tensor], Tensor]
    pause: Pause

    @property
    def images(self) -> Tensor:
        """[N, d] the model's unit embeddings."""
        return self.features[MODEL]

    @property
    def new_labels(self) -> int:
        return self.until.labels - self.since.labels


class Method:
    """As it stands, plain CLIP: the class names in the task's templates, and no learning.

    A method holds no state of its own, so any worker can rebuild it from a task's spec.
    """

    Options: ClassVar[type[Options]] = Options
    state_version: ClassVar[int] = 1  # raise it when earlier releases would misread a state
    learns_from_stream: ClassVar[bool] = False
    needs_examples: ClassVar[bool] = False  # whether it answers as zero-shot until it has labels
    obeys_labels: ClassVar[bool] = False  # whether a labelled image always gets its label
    needs_pixels = False  # whether `learn` calls `Lesson.look`
    cascades = False  # whether the companion answers alone the images that it is sure of
    # What each answer needs besides the model's embedding. They are kept with the image.
    answer_features: Sequence[Feature] = ()

    def __init__(self, vocabulary: Vocabulary, options: Any) -> None:
        """Raises InvalidTask if the classes or options do not suit the method."""
        self.vocabulary, self.options = vocabulary, options

    @property
    def features(self) -> list[Feature]:
        backbone = self.vocabulary.backbone
        return [Embedding(MODEL, backbone.width, backbone.image), *self.answer_features]

    @property
    def buffer_size(self) -> int:
        return self.options.buffer_size or retention.default_size(len(self.vocabulary.ids))

    def start(self) -> State:
        """The state that answers as plain zero-shot."""
        return State({"classes": self.vocabulary.zero_shot})

    def carry_over(self, state: State, old: Vocabulary) -> State:
        """Keep what `state` learned for the `old` classes, as far as it suits these."""
        return self.start()

    def learn(self, state: State, lesson: Lesson) -> State | None:
        """Called when the buffer has changed. None if that gives nothing to do yet."""
        return None

    def owes_practice(self, state: State) -> bool:
        """Practice is learning that changes no answer, so it waits until nothing else is due."""
        return False

    def practise(self, state: State, memory: Features, pause: Pause) -> State:
        """A state that owes none, and whose scorer would be the same."""
        return state

    def scorer(self, state: State, memory: Features) -> Scorer:
        """`memory` holds the features of `state.image_ids`."""
        return Linear(state.tensors["classes"], self.vocabulary.backbone.logit_scale)

    def report(self, state: State) -> dict[str, Any]:
        """The method's own fields of the task's status."""
        return {}

    def advice(self, state: State) -> dict[str, str]:
        """What the user should know or do, as messages by their codes."""
        return {}
