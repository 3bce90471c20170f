"""The messages between the API and the workers."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from clipshift.adapters.core.labels import Label
from clipshift.service.errors import Code, ServiceError
from clipshift.service.results import Answer, Purpose


class Preprocessing(Struct, frozen=True):
    height: int
    width: int
    interpolation: str
    resize_mode: Literal["shortest", "longest", "squash"]
    fill: int


class ModelInfo(Struct, frozen=True):
    name: str
    fingerprint: str
    preprocessing: Preprocessing


class WorkerInfo(Struct, frozen=True):
    models: list[ModelInfo]  # the first is the default
    batch_size: int


class Image(Struct, array_like=True):
    id: str
    pixels: bytes = b""  # [height, width, 3] uint8
    features: dict[str, bytes] = {}  # fp32, which spare encoding an image a second time
    filename: str | None = None
    thumbnail: bytes = b""  # a JPEG


def pixel_prefix(task: str) -> str:
    return f"{task}/"


def pixel_key(task: str, image_id: str) -> str:
    """Where the broker keeps an image's pixels. No key is the beginning of another."""
    return f"{pixel_prefix(task)}{image_id}/"


class Job(Struct, tag=True, kw_only=True):
    task: str
    deadline: float = float("inf")  # Unix time after which nobody waits for the reply


class Classify(Job):
    images: list[Image]
    top_k: int = 5
    learn: bool = True
    listed: bool = False  # whether the answers go into the task's history
    explain: bool = False
    snapshot: str | None = None
    among: list[str] | None = None  # score as if these were the only classes
    return_features: bool = False
    spec: dict[str, Any] | None = None  # answer for these classes, with no stored task


class Classified(Struct):
    version: int
    answers: list[Answer]
    features: list[dict[str, bytes]] = []


class AddExamples(Job):
    images: list[Image]
    labels: list[Label]


class GiveFeedback(Job):
    labels: dict[str, Label]  # by image id


class TakeLabelBack(Job):
    image_id: str


class Filters(Struct):
    """Each that is given must hold."""

    label: str | None = None
    none: bool | None = None
    doubtful: bool | None = None
    changed: bool | None = None
    labelled: bool | None = None
    holdout: bool | None = None


class ListImages(Job):
    limit: int
    before: str | None = None
    filters: Filters = msgspec.field(default_factory=Filters)


class Suggest(Job):
    count: int
    purpose: Purpose = "teach"


class MakeReport(Job):
    pass


class ForgetImage(Job):
    image_id: str


class CreateTask(Job):
    spec: dict[str, Any]


class ChangeTask(Job):
    classes: list[dict[str, Any]] | None = None
    template: str | list[str] | None = None
    merge: dict[str, str] = {}
    options: dict[str, Any] | None = None
    frozen: bool | None = None


class ResetTask(Job):
    pass


class TakeSnapshot(Job):
    name: str


class ImportSnapshot(Job):
    name: str
    data: bytes


class RestoreSnapshot(Job):
    name: str
    keep_labels: bool = False


LabelJob = AddExamples | GiveFeedback | TakeLabelBack | ListImages | Suggest | MakeReport
ControlJob = (
    ForgetImage
    | CreateTask
    | ChangeTask
    | ResetTask
    | TakeSnapshot
    | ImportSnapshot
    | RestoreSnapshot
)


class _Reply(Struct):
    result: msgspec.Raw
    error: tuple[Code, str] | None = None


def pack_reply(outcome: object) -> bytes:
    if isinstance(outcome, ServiceError):
        return msgspec.msgpack.encode({"result": None, "error": (outcome.code, outcome.message)})
    return msgspec.msgpack.encode({"result": outcome})


def unpack_reply(data: bytes, kind: Any) -> Any:
    """The job's result as a `kind`; raises the job's error."""
    reply = msgspec.msgpack.decode(data, type=_Reply)
    if reply.error:
        raise ServiceError(*reply.error)
    return msgspec.msgpack.decode(reply.result, type=kind)
