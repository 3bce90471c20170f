"""What the Python API says about each image. The fields are those of the HTTP API."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct

from clipshift.errors import Error, error_for


class Candidate(Struct, frozen=True):
    label: str
    score: float


class _Outcome(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    image_id: str = ""
    filename: str | None = None
    error: Error | None = None  # why the image failed. The fields of an answer are then empty.

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        if problem := fields.get("error"):
            error = error_for(problem["code"], problem["message"])
            return cls(filename=fields.get("filename"), error=error)
        return msgspec.convert(fields, cls)


class Result(_Outcome, frozen=True, kw_only=True):
    label: str | None = None  # None for "none of these"
    score: float = 0.0
    top: list[Candidate] = []
    zero_shot: Candidate | None = None
    cosine: float | None = 0.0
    fit: float | None = None
    state: Candidate | None = None
    object: Candidate | None = None
    explain: dict[str, Any] | None = None
    # In a cascade. The companion leaves `zero_shot`, `cosine`, `fit` and `explain` at None.
    answered_by: Literal["companion", "model"] | None = None


class Example(_Outcome, frozen=True, kw_only=True):
    label: str | None = None  # None for background
    holdout: bool = False
    set_aside: bool = False  # its class has gone


class GivenAnswer(Struct, frozen=True):
    label: str | None
    score: float
    time: datetime


class UserLabel(Struct, frozen=True):
    label: str | None  # None for background
    holdout: bool


class ListedImage(Struct, frozen=True):
    """An image that a task holds or lately answered."""

    image_id: str
    filename: str | None
    label: str | None  # this and the next two are the current version's
    score: float
    top: list[Candidate]
    zero_shot: Candidate | None  # None if only a cascade's companion has seen it
    answered: GivenAnswer | None  # what its sender was last told
    example: UserLabel | None
    held: bool  # whether `feedback` can label it
    thumbnail: bool  # whether `Task.thumbnail` has it
