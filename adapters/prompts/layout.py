"""CoOp's layouts: a context of any length, around the class name, for all classes or for each."""

from typing import Literal

import torch
from torch import Tensor

from clipshift.adapters.encoders import Backbone, slot
from clipshift.adapters.errors import InvalidTask
from clipshift.adapters.prompts.context import SharedContext
from clipshift.adapters.prompts.recipe import noise
from clipshift.adapters.vocabulary import Vocabulary, fill

Position = Literal["end", "middle", "front"]  # of the class name

MAX_VECTORS = 16_384  # in class-specific contexts; every version stores them three times over


class FreeContext(SharedContext):
    """Starts as noise followed by the template's opening words, or with `random_start`, as the
    papers do: all noise, and a full stop in place of the template's closing words.

    Class-specific contexts lie one after another in `initial` [C * L, W].
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        length: int | None = None,
        position: Position = "end",
        class_specific: bool = False,
        random_start: bool = False,
    ) -> None:
        super().__init__(vocabulary)
        text, words = self._text, self.initial
        self.length = length = length or len(words)
        copies = len(vocabulary.names) if class_specific else 1
        if copies * length > MAX_VECTORS:
            raise InvalidTask(
                f"{copies:,} class-specific contexts of length {length} exceed "
                f"{MAX_VECTORS:,} vectors. Shorten them, or share one."
            )
        start = noise(words, length, words.shape[1])
        if not random_start:
            start = torch.cat([start, words])[-length:]
        self.initial = start.repeat(copies, 1)

        closing = "." if random_start else vocabulary.templates[0].partition("{}")[2]
        self._ending = text.row(closing)[len(text.start_tokens) :]
        self._cut = {"end": length, "middle": length // 2, "front": 0}[position]
        self.rows = []
        for index, name in enumerate(vocabulary.names):
            self.rows.append(self.row(text.words(fill("{}", name)), index % copies))
            if len(self.rows[-1]) > text.max_tokens:
                raise InvalidTask(
                    f"With a context of {length} vectors, the prompt for {name!r} exceeds "
                    f"the model's {text.max_tokens} tokens."
                )

    def row(self, name: list[int], copy: int = 0) -> list[int]:
        """The prompt that sets the tokens `name` in context number `copy`."""
        slots = [slot(copy * self.length + place) for place in range(self.length)]
        named = [*slots[: self._cut], *name, *slots[self._cut :]]
        return [*self._text.start_tokens, *named, *self._ending]


def nearest_words(backbone: Backbone, context: Tensor, count: int = 3) -> list[list[str]]:
    """For each vector of a context [L, W], the tokens nearest to it by Euclidean distance."""
    parts = backbone.text.token_embeddings.split(8192)  # cdist copies what it is given
    distances = torch.cat([torch.cdist(context, part) for part in parts], 1)
    nearest = distances.topk(count, largest=False).indices.tolist()
    return [[backbone.text.spell(token) for token in tokens] for tokens in nearest]
