"""Classes that are made of a state and an object, the two kinds of primitive."""

import zlib
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.errors import InvalidTask
from clipshift.adapters.vocabulary import Vocabulary

MAX_PRIMITIVES = 2000  # several tensors grow with their square


@dataclass(frozen=True, eq=False)
class Pairs:
    primitives: list[str]  # P names: the states, then the objects
    states: int  # how many of them are states
    parts: Tensor  # [C, 2] each class's state and object, as indices of `primitives`

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Pairs:
        pairs = vocabulary.pairs
        if not pairs:
            raise InvalidTask(
                "plid needs a state and an object for every class. "
                "Give each class a `state` and an `object`, or a new task `states` and `objects`."
            )
        if len(set(pairs)) < len(pairs):
            raise InvalidTask("Two classes have the same state and object.")
        states, objects = (sorted(set(names)) for names in zip(*pairs, strict=True))
        if len(states) + len(objects) > MAX_PRIMITIVES:
            raise InvalidTask(f"plid takes at most {MAX_PRIMITIVES:,} states and objects in all.")
        parts = [(states.index(state), len(states) + objects.index(o)) for state, o in pairs]
        indices = torch.tensor(parts, device=vocabulary.backbone.device)
        return cls(states + objects, len(states), indices)

    @property
    def keys(self) -> Tensor:
        """[P] numbers by which a stored state recognises its primitives after a class change."""
        named = (f"{i < self.states}/{name}" for i, name in enumerate(self.primitives))
        return self.parts.new_tensor([zlib.crc32(name.encode()) for name in named])

    def membership(self, classes: Tensor) -> Tensor:
        """[P, n]: one where a primitive is part of one of the given classes [n]."""
        return F.one_hot(self.parts[classes], len(self.primitives)).sum(1).T.float()

    def feasibility(self, meanings: Tensor, seen: Tensor) -> Tensor:
        """[C]: how like a pair's object is to the others seen in its state, and its state to the
        others seen on its object, by unit embeddings [P, d]. NaN where there are no others."""
        state, thing = self.parts.T
        together = torch.zeros(len(meanings), len(meanings), dtype=torch.bool, device=seen.device)
        together[state[seen], thing[seen]] = together[thing[seen], state[seen]] = True
        likeness = (meanings @ meanings.T).fill_diagonal_(-torch.inf)

        def nearest(primitive: Tensor, partner: Tensor) -> Tensor:
            return likeness[primitive].masked_fill(~together[partner], -torch.inf).amax(1)

        return ((nearest(thing, state) + nearest(state, thing)) / 2).nan_to_num(neginf=torch.nan)

    def infeasible(self, meanings: Tensor, seen: Tensor) -> Tensor:
        """[C]: true for the pairs that look less feasible than any that is known to exist."""
        scores = self.feasibility(meanings, seen)
        known = scores[seen & ~scores.isnan()]
        return scores < known.min() if len(known) else torch.zeros_like(seen)
