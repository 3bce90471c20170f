"""What a user says a task is."""

import codecs
import itertools
import operator
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)

from clipshift.service import limits
from clipshift.service.errors import ServiceError

DEFAULT_TEMPLATE = "a photo of a {}."


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_the_known_fields(cls, given: object) -> object:
        if isinstance(given, dict) and (unknown := given.keys() - cls.model_fields.keys()):
            known = ", ".join(cls.model_fields)
            raise ValueError(f"there is no field {min(unknown)[:80]!r} here, only {known}")
        return given


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def _has_one_gap(template: str) -> str:
    if template.count("{}") != 1:
        raise ValueError("a template needs exactly one {} for the class name")
    return template


# Ids become parts of keys, paths, headers and metric labels, and need no escaping in any.
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
Name = Annotated[str, Field(max_length=limits.NAME_CHARACTERS), AfterValidator(_not_blank)]
Sentence = Annotated[str, Field(max_length=limits.TEXT_CHARACTERS), AfterValidator(_not_blank)]
Template = Annotated[Sentence, AfterValidator(_has_one_gap)]
Templates = Template | Annotated[list[Template], Field(min_length=1, max_length=limits.TEMPLATES)]


class ClassSpec(Strict):
    # Factories keep "" out of the OpenAPI document, or generated clients would send it.
    id: Name = Field(
        default_factory=str, description="The label in requests and replies. Defaults to the name."
    )
    name: Name = Field(
        default_factory=str, description="What the model reads. Defaults to state and object."
    )
    descriptions: list[Sentence] = Field([], max_length=limits.DESCRIPTIONS)
    state: Name = Field(
        default_factory=str, exclude_if=operator.not_, description='The "red" of "red dress".'
    )
    object: Name = Field(
        default_factory=str, exclude_if=operator.not_, description='The "dress" of "red dress".'
    )

    @model_validator(mode="after")
    def _fill_in(self) -> Self:
        if bool(self.state) != bool(self.object):
            raise ValueError("a class needs both a state and an object, or neither")
        self.name = self.name or f"{self.state} {self.object}".strip()
        if not 0 < len(self.name) <= limits.NAME_CHARACTERS:
            raise ValueError(f"a class needs a name of 1 to {limits.NAME_CHARACTERS} characters")
        self.id = self.id or self.name
        return self


def _distinct(classes: list[ClassSpec]) -> list[ClassSpec]:
    for class_id, count in Counter(spec.id for spec in classes).items():
        if count > 1:
            raise ValueError(f"{class_id!r} is listed {count} times")
    return classes


_ClassOrName = Annotated[
    ClassSpec,
    BeforeValidator(
        lambda given: {"name": given} if isinstance(given, str) else given,
        json_schema_input_type=Name | ClassSpec,
    ),
]
Classes = Annotated[
    list[_ClassOrName], Field(min_length=1, max_length=limits.CLASSES), AfterValidator(_distinct)
]


class TaskSpec(Strict):
    """A worker fills in `method`, `model` and `options` before the spec is stored."""

    classes: Classes = Field(
        default_factory=list, description="By default, every state with every object."
    )
    # Shorthand for each class's `state` and `object`, which is the form that is stored.
    states: list[Name] = Field([], exclude=True)
    objects: list[Name] = Field([], exclude=True)
    template: Templates = DEFAULT_TEMPLATE
    method: Name | None = None
    model: Name | None = None
    options: dict[str, JsonValue] = {}

    @property
    def templates(self) -> list[str]:
        return [self.template] if isinstance(self.template, str) else self.template

    @property
    def labels(self) -> list[str]:
        return [spec.id for spec in self.classes]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Empty unless every class is made of a state and an object."""
        pairs = [(spec.state, spec.object) for spec in self.classes]
        return pairs if all(state for state, _ in pairs) else []

    @model_validator(mode="after")
    def _compose(self) -> Self:
        if bool(self.states) != bool(self.objects) or not (self.classes or self.states):
            raise ValueError("a task needs classes, or both states and objects")
        if len(self.states) * len(self.objects) > limits.CLASSES:
            raise ValueError(f"states and objects make over {limits.CLASSES:,} pairs")
        every = itertools.product(self.states, self.objects)
        product = _distinct([ClassSpec(state=state, object=thing) for state, thing in every])
        self.classes = self.classes or product
        by_name = {pair.name: pair for pair in product}
        for spec in self.classes:
            if product and not spec.state:
                if not (pair := by_name.get(spec.name)):
                    raise ValueError(f"the class {spec.name!r} is not a state and then an object")
                spec.state, spec.object = pair.state, pair.object
        return self

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        prompts = sum(len(self.templates) + len(spec.descriptions) for spec in self.classes)
        if prompts > limits.PROMPTS:
            raise ValueError(f"classes and templates make over {limits.PROMPTS:,} prompts")
        return self


# In place of pydantic's words, by the kind of its finding. The gaps are filled from its context.
_PLAINLY = {
    "missing": "this is needed",
    "string_type": "give text, in quotes",
    "string_too_long": "use at most {max_length:,} characters",
    "too_short": "give at least {min_length:,}",
    "too_long": "give at most {max_length:,}",
    "greater_than": "give a number above {gt:,g}",
    "greater_than_equal": "give {ge:,g} or more",
    "less_than": "give a number below {lt:,g}",
    "less_than_equal": "give {le:,g} or less",
    "literal_error": "choose {expected}",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "give a whole number"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "give a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "give true or false"),
    **dict.fromkeys(("list_type", "tuple_type"), "give a list, in [ ]"),
    **dict.fromkeys(
        ("dict_type", "model_type", "model_attributes_type"), "give an object, in {{ }}"
    ),
}


def _finding(place: str, error: Any) -> str:
    whole_body = not place and error["type"] in ("missing", "model_attributes_type", "model_type")
    advice = (
        "send a JSON object, with double quotes (curl: -d @file.json). "
        "Only /classify and /examples also take files as a form (curl: -F images=@a.jpg), "
        "and /classify?task=ID a bare image"
    )
    if whole_body:
        return f"body: {advice}"
    if error["type"] == "json_invalid":
        # pydantic puts the position in its reason, and FastAPI in the place.
        reason = error["ctx"]["error"] + (f" at character {place}" if place else "")
        return f"body: the JSON is broken ({reason}); {advice}"
    if error["type"] == "string_pattern_mismatch":
        return f"{place}: use up to 64 letters, digits, '.', '_' and '-', a letter or digit first"
    if plainly := _PLAINLY.get(error["type"]):
        return f"{place or 'body'}: {plainly.format_map(error.get('ctx', {}))}"
    return f"{place or 'body'}: {error['msg'].removeprefix('Value error, ')}"


def describe_invalid(errors: list[Any], *prefix: str) -> ServiceError:
    """pydantic's findings as one line. It never quotes a value, which might be an image."""
    # Each arm of a union reports its own finding. Keep that of the arm the value was meant for.
    telling = [error for error in errors if not error["type"].endswith("_type")] or errors
    findings = []
    for error in telling[:3]:
        path = [str(part) for part in (*prefix, *error["loc"]) if "[" not in str(part)]
        place = ".".join(path[1:] if path[:1] == ["body"] else path)
        findings.append(_finding(place, error))
    return ServiceError("invalid_request", "; ".join(findings))


def parse[Model: BaseModel](
    model: type[Model], given: Mapping[str, Any] | bytes, *prefix: str
) -> Model:
    """Validate fields, or JSON."""
    try:
        if isinstance(given, bytes):
            return model.model_validate_json(given.removeprefix(codecs.BOM_UTF8))
        return model.model_validate(given)
    except ValidationError as error:
        raise describe_invalid(error.errors(), *prefix) from error
