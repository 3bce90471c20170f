"""The parts of replies that workers write and the API passes on."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12


class Candidate(TypedDict):
    label: str
    score: float


class Neighbour(TypedDict):
    image_id: str
    similarity: float


class Explanation(TypedDict):
    """For the best class: its score from the prompt alone, and what the memory added to that."""

    prompt: Candidate
    prompt_score: float
    memory_correction: float
    neighbours: list[Neighbour]


class Answer(TypedDict):
    label: str | None
    score: float
    top: list[Candidate]
    zero_shot: Candidate
    cosine: float
    state: NotRequired[Candidate]
    object: NotRequired[Candidate]
    fit: NotRequired[float]
    explain: NotRequired[Explanation]


class Holdout(TypedDict):
    images: int
    accuracy: float
    zero_shot_accuracy: float


class Withheld(TypedDict):
    """Why the last update was not published."""

    reason: Literal["non_finite", "collapsed", "worse_on_holdout", "failed"]
    message: str


class Advice(TypedDict):
    code: str
    message: str


class BufferStatus(TypedDict):
    size: int
    capacity: int
    per_class: dict[str, int]


class Status(TypedDict):
    """A task's learning, as of its last update."""

    buffer: BufferStatus
    examples: int
    agreement: float | None
    holdout: Holdout | None
    withheld: Withheld | None
    waiting_for: str | None
    trust: NotRequired[float]  # how far the stream moves the answers from zero-shot
    prompt: NotRequired[list[list[str]]]  # the words nearest to each learned vector


class SnapshotInfo(TypedDict):
    name: str
    version: int
    created: str
    bytes: int
    checksum: str
    automatic: NotRequired[bool]  # it keeps what a restore replaced
