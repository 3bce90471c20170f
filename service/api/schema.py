"""The bodies of requests and replies, from which the OpenAPI document is made."""

from typing import Annotated, Any, Literal, NotRequired

from fastapi import Body
from pydantic import BaseModel, ConfigDict, Discriminator, Field, JsonValue, Tag, with_config
from typing_extensions import TypedDict

from clipshift.service import limits
from clipshift.service.errors import Code
from clipshift.service.results import Advice, Answer, SnapshotInfo, Status
from clipshift.service.spec import (
    Classes,
    ClassSpec,
    Identifier,
    Name,
    Strict,
    TaskSpec,
    Template,
    Templates,
)

_IMAGE = "data:image/jpeg;base64,/9j/4AAQ..."
_IMAGE_ID = "9f2c41d07be5a3c8e1f06b92d4a7c350"


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


class NewTask(TaskSpec):
    model_config = _example(id="pets", classes=["cat", "dog"], template="a photo of a {}.")

    id: Identifier | None = None
    keep_thumbnails: bool = Field(False, description="Short for the option of that name.")

    def spec(self) -> dict[str, Any]:
        fields = self.model_dump(exclude={"id", "keep_thumbnails"})
        if self.keep_thumbnails:
            fields["options"]["keep_thumbnails"] = True
        return fields


class TaskChange(Strict):
    model_config = _example(frozen=True)

    classes: Classes | None = Field(None, description="The whole new list, matched by id.")
    template: Templates | None = None
    merge: dict[Name, Name] = Field(
        {},
        max_length=limits.CLASSES,
        description="Old class ids, and the ids that get their labels.",
    )
    options: dict[str, JsonValue] | None = Field(None, description="Only those that change.")
    frozen: bool | None = None


class ClassText(Strict):
    model_config = _example(text="1. cat\n2. dog")

    text: str = Field(description="A class list as it was typed, pasted or saved.")
    filename: str = Field("", description="Its ending tells the form, such as .csv or .yaml.")


class ClassesRead(TypedDict):
    classes: list[ClassSpec]
    notes: list[str]


class ClassifyOptions(Strict):
    task: Name = Field(examples=["pets"])
    top_k: int = Field(5, ge=1, le=limits.CLASSES)
    adapt: Literal["background", "before", "off"] = Field(
        "background", description="Learn from the images after answering, before, or not at all."
    )
    snapshot: Identifier | None = Field(None, description="Answer with this snapshot.")
    explain: bool = Field(False, description="Add what the prompt and the memory each gave.")


class ClassifyRequest(ClassifyOptions):
    model_config = _example(task="pets", images=[_IMAGE], top_k=2)

    images: list[str] = Field(
        min_length=1, max_length=limits.IMAGES_PER_REQUEST, description="Base64 or data URIs."
    )


class Example(Strict):
    image: str = Field(description="Base64 or a data URI.")
    label: Name | None = Field(description="A class id, or null for background.")
    holdout: bool | None = Field(
        None,
        description="Measure on it, and never learn from it. By default, as the image already is.",
    )


class ExamplesRequest(Strict):
    model_config = _example(examples=[{"image": _IMAGE, "label": "cat"}])

    examples: list[Example] = Field(min_length=1, max_length=limits.IMAGES_PER_REQUEST)


class ExamplesForm(Strict):
    label: list[str] = Field(
        description="One for all images, or one for each. Empty means background.",
        examples=[["cat"]],
    )
    holdout: bool | None = None


class Feedback(Strict):
    model_config = _example(image_id=_IMAGE_ID, label="cat")

    image_id: Name
    label: Name | None
    holdout: bool | None = Field(None, description="By default, as the image already is.")


# Told apart by their kind, so that a fault is reported for the one that was meant.
FeedbackBody = Annotated[
    Annotated[Feedback, Tag("[one]")]
    | Annotated[list[Feedback], Field(min_length=1, max_length=limits.LABELS), Tag("[list]")],
    Body(),
    Discriminator(lambda given: "[list]" if isinstance(given, list) else "[one]"),
]


class ImageQuery(Strict):
    limit: int = Field(60, ge=1, le=limits.IMAGES_PER_PAGE)
    before: Name | None = Field(None, description="The `next` of the page before.")
    label: Name | None = Field(None, description="Only images whose answer is this class.")
    none: bool | None = Field(None, description='Whether the answer is "none of these".')
    doubtful: bool | None = Field(None, description="Whether it is unlabelled and unsure.")
    changed: bool | None = Field(None, description="Whether the answer differs from zero-shot's.")
    labelled: bool | None = None
    holdout: bool | None = None


class NewSnapshot(Strict):
    model_config = _example(name="before-launch")

    name: Identifier


# Hugging Face's clients may send fields of their own, so these ignore unknown ones.
class HfImage(BaseModel):
    """How the JavaScript client wraps it."""

    image: str


class HfParameters(BaseModel):
    candidate_labels: list[Name] = Field(min_length=1, max_length=limits.CANDIDATE_LABELS)
    hypothesis_template: Template = "This is a photo of {}."


class HfRequest(BaseModel):
    model_config = _example(inputs=_IMAGE, parameters={"candidate_labels": ["cat", "dog"]})

    inputs: str | HfImage = Field(description="One image, as base64 or a data URI.")
    parameters: HfParameters


class HfTaskParameters(BaseModel):
    candidate_labels: list[Name] | None = Field(
        None, max_length=limits.CLASSES, description="Some of the task's classes. By default, all."
    )


class HfTaskRequest(BaseModel):
    model_config = _example(inputs=_IMAGE)

    inputs: str | HfImage = Field(description="One image, as base64 or a data URI.")
    parameters: HfTaskParameters = Field(default_factory=HfTaskParameters)


class Problem(TypedDict):
    code: Code
    message: str


@with_config(_example(error={"code": "task_not_found", "message": "There is no task 'pets'."}))
class Failure(TypedDict):
    error: Problem


class Position(TypedDict):
    index: int
    filename: str | None


class ImageFailure(Position):
    error: Problem


class ImageAnswer(Position, Answer):
    image_id: str


_ANSWERED = {
    "index": 0,
    "filename": "a.jpg",
    "image_id": _IMAGE_ID,
    "label": "cat",
    "score": 0.91,
    "top": [{"label": "cat", "score": 0.91}, {"label": "dog", "score": 0.09}],
    "zero_shot": {"label": "dog", "score": 0.52},
    "cosine": 0.27,
}
_FAILED = {
    "index": 1,
    "filename": "b.jpg",
    "error": {"code": "truncated_image", "message": "The file ends before the image does."},
}


@with_config(_example(task="pets", version=12, results=[_ANSWERED, _FAILED]))
class ClassifyReply(TypedDict):
    task: str
    version: int
    snapshot: NotRequired[str]
    results: list[ImageAnswer | ImageFailure]


class TaskSummary(TypedDict):
    id: str
    model: str
    frozen: bool
    version: int
    images_seen: int
    pending_images: int
    learning: bool
    advice: list[Advice]


class TaskReply(TaskSummary, Status):
    classes: list[ClassSpec]
    template: str | list[str]
    method: str
    options: dict[str, JsonValue]


class RestoredTask(TaskReply):
    backup: str  # the automatic snapshot that keeps what was replaced


class TaskList(TypedDict):
    tasks: list[TaskSummary]


class SnapshotList(TypedDict):
    snapshots: list[SnapshotInfo]


class LabelledImage(TypedDict):
    image_id: str
    label: str | None
    holdout: bool


class AddedExample(Position, LabelledImage):
    pass


class AddedExamples(TypedDict):
    results: list[AddedExample | ImageFailure]


class ListedExample(LabelledImage):
    set_aside: bool  # its class has gone, so it neither teaches nor measures


class ExampleList(TypedDict):
    examples: list[ListedExample]


class Forgotten(TypedDict):
    image_id: str
    snapshots: list[str]


class Health(TypedDict):
    status: Literal["ok"]


class Readiness(Health):
    workers: int
