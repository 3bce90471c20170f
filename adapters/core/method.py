"""What every adaptation method is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from clipshift.adapters.pausing import Pause
from clipshift.adapters.views import Views
from clipshift.adapters.vocabulary import Vocabulary

UNLABELLED = -1
BACKGROUND = -2  # the user says that the image fits no class


class Options(BaseModel):
    """The options of every method. Each adds its own in a subclass."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # The service fills in the default, which depends on the number of classes.
    buffer_size: int | None = Field(None, ge=16, le=65_536)


@dataclass(frozen=True)
class State:
    """All that a method has learned. Never changed in place.

    `tensors["classes"]` is always there: class embeddings [C, d] that classify by dot product.
    A tensor whose name starts with "memory." has one row for each of `image_ids`. The images'
    embeddings are stored apart, and `without` can drop any row, so rows must not refer to each
    other by position.
    """

    tensors: dict[str, Tensor]
    image_ids: Sequence[str] = field(default_factory=list)

    @property
    def steps(self) -> int:
        """Gradient steps taken so far."""
        return int(self.tensors.get("steps", 0))

    def without(self, image_id: str) -> "State":
        kept = [row for row, other in enumerate(self.image_ids) if other != image_id]
        tensors = {
            name: tensor[kept] if name.startswith("memory.") else tensor
            for name, tensor in self.tensors.items()
        }
        return State(tensors, [self.image_ids[row] for row in kept])


@dataclass(frozen=True)
class Lesson:
    """What there is to learn from: the stream buffer and the user's labels, oldest first."""

    image_ids: Sequence[str]
    images: Tensor  # [N, d] unit embeddings, N >= 1
    labels: Tensor  # [N] the user's class index, BACKGROUND or UNLABELLED
    clock: int  # images taken in since the last reset; it paces learning in place of time
    # Embeddings [len(rows), views.count, d], encoded on first use and stored. An image whose
    # pixels are gone has zeros.
    look: Callable[[Views, Tensor], Tensor]
    pause: Pause  # lets waiting requests use the device; call it between slices


@dataclass(frozen=True)
class Scores:
    logits: Tensor  # [B, C], whose softmax is the reply's `score`
    fit: Tensor | None = None  # [B] from 0 to 1: how well an image fits any class at all
    rejected: Tensor | None = None  # [B] true for "none of these"
    # For `explain`, from methods that correct their prompt with a memory:
    prompt_logits: Tensor | None = None  # [B, C] on the scale of `logits`
    neighbours: Tensor | None = None  # [B, k] rows of the state's `image_ids`, nearest first


Classifier = Callable[[Tensor], Scores]  # of unit image embeddings [B, d], each scored alone


class Method(Protocol):
    """A method holds no state of its own, so any worker can rebuild it from a task's spec."""

    Options: ClassVar[type[Options]]
    state_version: ClassVar[int]  # raise it when stored tensors change their meaning
    learns_from_stream: ClassVar[bool]
    needs_examples: ClassVar[bool]  # whether it answers as zero-shot until it has labels
    needs_pixels: bool  # whether `learn` calls `Lesson.look`
    # Further views that each answer needs. The classifier is then given [B, 1 + count, d], the
    # plain embedding first, or only [B, d] for stored images.
    answer_views: Views | None

    def __init__(self, vocabulary: Vocabulary, options: Any) -> None:
        """Raises InvalidTask if the classes or options do not suit the method."""

    def start(self) -> State:
        """The state that answers as plain zero-shot."""

    def carry_over(self, state: State, old_ids: Sequence[str]) -> State:
        """Keep what `state` learned for the classes `old_ids`, as far as it suits these."""

    def learn(self, state: State, lesson: Lesson) -> State | None:
        """Take the steps that are due at `lesson.clock`. None if there are none."""

    def classifier(self, state: State, memory: Tensor) -> Classifier:
        """`memory` [len(state.image_ids), d] holds the embeddings that the state refers to."""

    def report(self, state: State) -> dict[str, Any]:
        """The method's own fields of the task's status."""
