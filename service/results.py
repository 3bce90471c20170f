"""The parts of replies that workers write and the API passes on."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

Purpose = Literal["teach", "measure", "recheck"]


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
    """In a cascade, what only the full model knows is null if `answered_by` is the companion."""

    label: str | None
    score: float
    top: list[Candidate]
    zero_shot: Candidate | None
    cosine: float | None
    state: NotRequired[Candidate]
    object: NotRequired[Candidate]
    fit: NotRequired[float | None]
    explain: NotRequired[Explanation | None]
    answered_by: NotRequired[Literal["companion", "model"]]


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


class CascadeStatus(TypedDict):
    """`deferred` is the share of the latest answers that took the full model. `agreement` is the
    share of the companion's own answers that the full model would give too."""

    deferred: float | None
    agreement: float | None


class Status(TypedDict):
    """A task's learning, as of its last update."""

    buffer: BufferStatus
    examples: int
    agreement: float | None
    holdout: Holdout | None
    withheld: Withheld | None
    waiting_for: str | None
    cascade: NotRequired[CascadeStatus]
    trust: NotRequired[float]  # how far the stream moves the answers from zero-shot
    prompt: NotRequired[list[list[str]]]  # the words nearest to each learned vector


class SnapshotInfo(TypedDict):
    name: str
    version: int
    created: str
    bytes: int
    checksum: str
    automatic: NotRequired[bool]  # it keeps what a restore replaced


class GivenAnswer(TypedDict):
    """What the image's sender was last told."""

    label: str | None
    score: float
    time: str


class UserLabel(TypedDict):
    label: str | None
    holdout: bool


class ListedImage(TypedDict):
    """`label`, `score` and `top` are the current version's, if the image is `held`."""

    image_id: str
    filename: str | None
    label: str | None
    score: float
    top: list[Candidate]
    zero_shot: Candidate | None  # null if only a cascade's companion has seen the image
    answered: GivenAnswer | None
    example: UserLabel | None
    held: bool  # whether feedback can label it
    thumbnail: bool


class ImagePage(TypedDict):
    version: int
    total: int  # whatever the filters
    next: str | None
    images: list[ListedImage]


class Suggestions(TypedDict):
    purpose: Purpose
    version: int
    suggestions: list[ListedImage]


class Stretch(TypedDict):
    """Consecutive answers, with their mean scores."""

    answers: int
    changed: int
    score: float
    zero_shot_score: float | None
    by_companion: NotRequired[int]  # a cascade's, which are not compared with zero-shot


class Stats(TypedDict):
    """The answers given since the last reset or restore."""

    answers: int
    per_class: dict[str, int]
    zero_shot_per_class: dict[str, int]
    none: int
    changed: int  # from zero-shot's
    by_companion: NotRequired[int]  # a cascade's, which count in no figure of zero-shot's
    confidence: list[int]  # ten bins of the score
    series: list[Stretch]  # the whole stream, oldest first


class Share(TypedDict):
    """With its 95% interval."""

    value: float
    low: float
    high: float


class ClassReport(TypedDict):
    label: str | None
    images: int
    precision: Share | None
    recall: Share | None


class Confusion(TypedDict):
    label: str | None
    answer: str | None
    images: int


class Acceptance(TypedDict):
    """Answers that score `threshold` or more are proven to have that `precision`."""

    precision: float
    threshold: float | None
    share: float | None  # of all images
    images_needed: int  # the smallest holdout that could prove it


class CurvePoint(TypedDict):
    threshold: float
    share: float
    precision: float


class Report(TypedDict):
    task: str
    version: int
    images: int
    enough: bool
    notes: list[str]
    accuracy: Share | None
    zero_shot_accuracy: Share | None
    classes: list[ClassReport]
    confusions: list[Confusion]
    acceptance: list[Acceptance]
    curve: list[CurvePoint]
