"""A task's spec, made ready to run, and one version of what it has learned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from torch import Tensor

from clipshift.adapters.core import buffer
from clipshift.adapters.core.method import Classifier, Method, State
from clipshift.adapters.encoders import Backbone
from clipshift.adapters.errors import InvalidTask
from clipshift.adapters.methods import DEFAULT_METHOD, METHODS
from clipshift.adapters.vocabulary import Vocabulary, check_readable, embed_names, no_other_model
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import ModelInfo, Preprocessing
from clipshift.service.spec import TaskSpec, parse


class Models:
    """The models that the operator chose. The first is the default."""

    def __init__(self, backbones: Sequence[Backbone]) -> None:
        self.backbones = backbones

    def named(self, name: str | None) -> Backbone:
        for backbone in self.backbones:
            if name in (backbone.name, None):
                return backbone
        served = ", ".join(backbone.name for backbone in self.backbones)
        raise InvalidTask(f"This server does not run the model {name!r}. It runs {served}.")

    def matching(self, name: str, fingerprint: str) -> Backbone:
        for backbone in self.backbones:
            if backbone.fingerprint == fingerprint:
                return backbone
        raise ServiceError("model_unavailable", f"This worker lacks the task's weights of {name}.")

    def new_task(
        self, spec: TaskSpec, backbone: Backbone, zero_shot: Tensor | None = None
    ) -> "Task":
        """From a spec that a user has just sent, whose teachers must be among these models."""
        task = Task.build(spec, backbone, zero_shot, self.named)
        for teacher in cast(list[str], task.spec.options.get("teachers", [])):
            self.named(teacher)
        return task


def describe_model(backbone: Backbone) -> ModelInfo:
    recipe = (backbone.preprocessing[key] for key in ("interpolation", "resize_mode", "fill_color"))
    return ModelInfo(
        backbone.name, backbone.fingerprint, Preprocessing(*backbone.image.size, *recipe)
    )


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise InvalidTask(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[name]


@dataclass(frozen=True, eq=False)
class Task:
    spec: TaskSpec  # with every default filled in
    buffer_size: int
    vocabulary: Vocabulary
    method: Method

    @classmethod
    def build(
        cls,
        spec: TaskSpec,
        backbone: Backbone,
        zero_shot: Tensor | None = None,
        find_model: Callable[[str], Backbone] = no_other_model,
    ) -> "Task":
        """Without `zero_shot` the spec is new: its classes are checked and embedded."""
        name = spec.method or DEFAULT_METHOD
        known = method_named(name).Options.model_fields
        if unknown := spec.options.keys() - known.keys():
            raise InvalidTask(f"options.{min(unknown)}: {name} has only {', '.join(known)}")
        options = parse(method_named(name).Options, spec.options, "options")
        buffer_size = options.buffer_size or buffer.default_size(len(spec.classes))
        options = options.model_copy(update={"buffer_size": buffer_size})
        filled = {
            "method": name,
            "model": backbone.name,
            "options": options.model_dump(mode="json"),
        }

        names = [spec.name for spec in spec.classes]
        descriptions = [spec.descriptions for spec in spec.classes]
        if zero_shot is None:
            check_readable(backbone, names, descriptions)
            zero_shot = embed_names(backbone, names, spec.templates)
        vocabulary = Vocabulary(
            backbone,
            spec.labels,
            names,
            descriptions,
            spec.templates,
            zero_shot,
            pairs=spec.pairs,
            find_model=find_model,
        )
        method = method_named(name)(vocabulary, options)
        return cls(spec.model_copy(update=filled), buffer_size, vocabulary, method)

    @property
    def backbone(self) -> Backbone:
        return self.vocabulary.backbone

    def version(self, number: int, state: State, memory: Tensor) -> "Version":
        return Version(self, number, state, memory, self.method.classifier(state, memory))


@dataclass(frozen=True, eq=False)
class Version:
    task: Task
    number: int
    state: State
    memory: Tensor  # [len(state.image_ids), d]
    classify: Classifier

    @property
    def nbytes(self) -> int:
        tensors = [*self.state.tensors.values(), self.task.vocabulary.zero_shot]
        per_class = 4096  # the spec and the prompts' layout
        # Twice the memory, since a classifier may keep a transformed copy.
        return (
            sum(t.nbytes for t in tensors) + 2 * self.memory.nbytes + per_class * len(tensors[-1])
        )
