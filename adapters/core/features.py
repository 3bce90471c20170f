"""An image is a few named vectors: the model's embedding, and whatever else its method asks for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

MODEL, COMPANION = "model", "companion"

Features = dict[str, Tensor]  # each [N, width]. A row of zeros is a feature that an image lacks.


class Feature(Protocol):
    @property
    def name(self) -> str:
        """The key under which it is stored, so a new recipe needs a new name."""

    @property
    def width(self) -> int: ...

    @property
    def batch_size(self) -> int:
        """Images that fill one pass through its encoder."""

    @property
    def stored(self) -> bool:
        """False for one that is used only once."""

    def encode(self, image_ids: Sequence[str], pixels: Tensor) -> Tensor:
        """[N, width] from the pixels [N, H, W, 3] that the task's model sees."""


class Tower(Protocol):
    @property
    def batch_size(self) -> int: ...

    def __call__(self, pixels: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Embedding:
    """The feature that one tower makes of the pixels as they are."""

    name: str
    width: int
    tower: Tower
    stored = True

    @property
    def batch_size(self) -> int:
        return self.tower.batch_size

    def encode(self, image_ids: Sequence[str], pixels: Tensor) -> Tensor:
        return self.tower(pixels)


@dataclass(frozen=True, eq=False)
class Images:
    """Distinct images with their features, which are kept in half precision."""

    ids: Sequence[str]
    stamps: Tensor  # [N] their order of arrival
    features: Features

    @classmethod
    def of(cls, ids: Sequence[str], features: Features) -> Images:
        """In the order given. An id that occurs again counts once."""
        stamps = torch.arange(len(ids), device=features[MODEL].device)
        everything = cls(ids, stamps, {name: rows.half() for name, rows in features.items()})
        return everything.only(dict.fromkeys(ids))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Tensor | slice) -> Images:
        """By a slice, row numbers or a mask."""
        rows = torch.arange(len(self), device=self.stamps.device)[rows]
        features = {name: held[rows] for name, held in self.features.items()}
        return Images([self.ids[row] for row in rows.tolist()], self.stamps[rows], features)

    @cached_property
    def places(self) -> dict[str, int]:
        return {image_id: row for row, image_id in enumerate(self.ids)}

    @property
    def nbytes(self) -> int:
        return sum(rows.nbytes for rows in self.features.values()) + 256 * len(self)  # and the ids

    def rows_of(self, image_ids: Iterable[str]) -> Tensor:
        return self.stamps.new_tensor([self.places[image_id] for image_id in image_ids])

    def only(self, image_ids: Iterable[str]) -> Images:
        return self[self.rows_of(image_ids)]

    def without(self, image_ids: Iterable[str]) -> Images:
        unwanted = set(image_ids)
        return self.only(image_id for image_id in self.ids if image_id not in unwanted)

    def stamped(self, first: int, step: int = 1) -> Images:
        stamps = first + step * torch.arange(len(self), device=self.stamps.device)
        return Images(self.ids, stamps, self.features)

    def feature(self, name: str, width: int) -> Tensor:
        if name in self.features:
            return self.features[name]
        return self.features[MODEL].new_zeros(len(self), width)

    def inputs(self, wanted: Iterable[Feature]) -> Features:
        """In single precision, as methods and scorers take them."""
        return {one.name: self.feature(one.name, one.width).float() for one in wanted}

    def with_feature(self, name: str, rows: Tensor, values: Tensor) -> Images:
        filled = self.feature(name, values.shape[1]).index_copy(0, rows, values.half())
        return Images(self.ids, self.stamps, self.features | {name: filled})

    def joined(self, others: Images) -> Images:
        """With those of `others` that are new, oldest first."""
        both = self, others.only(i for i in others.ids if i not in self.places)
        widths = {name: rows.shape[1] for part in both for name, rows in part.features.items()}
        joined = Images(
            [image_id for part in both for image_id in part.ids],
            torch.cat([part.stamps for part in both]),
            {
                n: torch.cat([part.feature(n, width) for part in both])
                for n, width in widths.items()
            },
        )
        # Ties go by id, so that the order is the same however the images were gathered.
        order = sorted(zip(joined.stamps.tolist(), joined.ids, strict=True))
        return joined.only(image_id for _, image_id in order)
