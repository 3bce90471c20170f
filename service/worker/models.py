"""The models that a process has loaded, and the methods that tasks' specs make of them."""

import logging
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from clipshift.adapters.core import snapshot
from clipshift.adapters.core.features import Embedding, Feature
from clipshift.adapters.core.method import Method
from clipshift.adapters.encoders import Backbone, load_backbone
from clipshift.adapters.encoders.companion import companion_plan, load_companion
from clipshift.adapters.encoders.loading import chosen_device
from clipshift.adapters.errors import InvalidTask, ModelError
from clipshift.adapters.methods import DEFAULT_METHOD, METHODS
from clipshift.adapters.vocabulary import Vocabulary, check_readable, embed_names
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import ModelInfo, Preprocessing
from clipshift.service.settings import Settings
from clipshift.service.spec import TaskSpec, parse
from clipshift.service.store import Document, Records
from clipshift.service.store.migration import upgrade_spec

logger = logging.getLogger(__name__)

_loaded: WeakValueDictionary[tuple[str, str], Backbone] = WeakValueDictionary()
_companions: dict[torch.device, Feature] = {}
_loading_companion = threading.Lock()


def load_models(settings: Settings, records: Records | None = None) -> Models:
    """Those of the settings. If nobody chose any, also those that the stored tasks use."""
    names = dict.fromkeys(settings.model)
    backbones = [shared_backbone(name, settings) for name in names]
    if records and "model" not in settings.model_fields_set:
        for name in _lacking(records, backbones):
            try:
                backbones.append(shared_backbone(name, settings))
            except ModelError as error:  # the other tasks can still be served
                logger.warning("%s", error)
    return Models(backbones, settings.cache_dir)


def shared_backbone(name: str, settings: Settings) -> Backbone:
    """All the engines and classifiers of a process share each model."""
    key = name, settings.device
    if (backbone := _loaded.get(key)) is None:
        backbone = _loaded[key] = load_backbone(name, settings.device, settings.cache_dir)
    return backbone


def shared_companion(device: torch.device, cache: Path | None) -> Feature:
    with _loading_companion:
        if device not in _companions:
            tower = load_companion(device, cache)
            _companions[device] = Embedding("companion", tower.width, tower)
        return _companions[device]


def preload_companion(settings: Settings) -> None:
    """In another thread, beside the model. Not at a first start, when both would trace."""

    def load(device: torch.device) -> None:
        with suppress(ModelError):  # the task that needs it will try again, and report it
            shared_companion(device, settings.cache_dir)

    cpu = torch.device("cpu")
    if (
        chosen_device(settings.device) == "cpu"
        and companion_plan(cpu, settings.cache_dir).was_built
    ):
        threading.Thread(target=load, args=[cpu], name="companion").start()


def _lacking(records: Records, backbones: Sequence[Backbone]) -> Iterable[str]:
    loaded, names = {backbone.name for backbone in backbones}, []
    fingerprints = {backbone.fingerprint for backbone in backbones}
    for task_id, record in sorted(records.all().items()):
        if record.fingerprint not in fingerprints:
            names.append(record.model)
        names += records.document(task_id, Document.SPEC)["options"].get("teachers", [])
    return [name for name in dict.fromkeys(names) if name not in loaded]


def describe_model(backbone: Backbone) -> ModelInfo:
    recipe = (backbone.preprocessing[key] for key in ("interpolation", "resize_mode", "fill_color"))
    return ModelInfo(
        backbone.name, backbone.fingerprint, Preprocessing(*backbone.image.size, *recipe)
    )


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise InvalidTask(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[name]


def filled_in(spec: TaskSpec, method: Method) -> TaskSpec:
    """With every default spelled out, so that a later release's do not change the task."""
    options = method.options.model_dump(mode="json") | {"buffer_size": method.buffer_size}
    name, model = spec.method or DEFAULT_METHOD, method.vocabulary.backbone.name
    return spec.model_copy(update={"method": name, "model": model, "options": options})


class Models:
    """The first is the default."""

    def __init__(self, backbones: Sequence[Backbone], cache_dir: Path | None = None) -> None:
        self.backbones, self._cache_dir = backbones, cache_dir

    def named(self, name: str | None) -> Backbone:
        """With or without `+fast`, which leaves the model the same."""
        for backbone in sorted(self.backbones, key=lambda backbone: backbone.name != name):
            if name is None or name.removesuffix("+fast") == backbone.name.removesuffix("+fast"):
                return backbone
        served = ", ".join(backbone.name for backbone in self.backbones)
        raise InvalidTask(f"This server does not run the model {name!r}. It runs {served}.")

    def matching(self, name: str, fingerprint: str) -> Backbone:
        """One with those weights, and of that name if there are several."""
        for backbone in sorted(self.backbones, key=lambda backbone: backbone.name != name):
            if backbone.fingerprint == fingerprint:
                return backbone
        raise ServiceError("model_unavailable", f"This worker lacks the task's weights of {name}.")

    def companion(self) -> Feature:
        return shared_companion(self.backbones[0].device, self._cache_dir)

    def method(self, spec: TaskSpec, backbone: Backbone, zero_shot: Tensor | None = None) -> Method:
        """Without `zero_shot` the spec's classes are new, so they are checked and embedded."""
        name = spec.method or DEFAULT_METHOD
        kind = method_named(name)
        if unknown := spec.options.keys() - (known := kind.Options.model_fields).keys():
            raise InvalidTask(f"options.{min(unknown)}: {name} has only {', '.join(known)}")
        options = parse(kind.Options, spec.options, "options")
        names = [entry.name for entry in spec.classes]
        descriptions = [entry.descriptions for entry in spec.classes]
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
            find_model=self.named,
            companion=self.companion,
        )
        return kind(vocabulary, options)

    def new_method(
        self, spec: TaskSpec, backbone: Backbone, zero_shot: Tensor | None = None
    ) -> Method:
        """From a spec that a user has just sent, whose teachers must be among these models."""
        method = self.method(spec, backbone, zero_shot)
        for teacher in cast(list[str], spec.options.get("teachers", [])):
            self.named(teacher)
        return method

    def open_snapshot(self, data: bytes, backbone: Backbone) -> snapshot.Snapshot:
        def build(header: snapshot.Header, zero_shot: Tensor) -> Method:
            header.spec = upgrade_spec(header.spec) if header.format == 1 else header.spec
            return self.method(TaskSpec.model_validate(header.spec), backbone, zero_shot)

        return snapshot.read(data, backbone, build)
