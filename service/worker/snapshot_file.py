"""The snapshot format: one safetensors file, described in docs/snapshots.md."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import torch
from msgspec import Meta, Struct
from safetensors import SafetensorError
from torch import Tensor

from clipshift.adapters.core import guard
from clipshift.adapters.core.method import State
from clipshift.adapters.encoders import Backbone
from clipshift.service.errors import ServiceError
from clipshift.service.jobs import Label
from clipshift.service.spec import TaskSpec
from clipshift.service.worker import tensors
from clipshift.service.worker.catalog import check_state_version
from clipshift.service.worker.holdings import Holdings, pack_entry, stamp_of, view_key
from clipshift.service.worker.task import Task, Version

FORMAT = 1

Count = Annotated[int, Meta(ge=0, le=2**53)]
ImageId = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]


class Header(Struct):
    format: int
    spec: dict[str, Any]
    fingerprint: str
    logit_scale: float
    version: Count
    clock: Count
    state_version: int
    image_ids: list[ImageId]  # the rows of "images" and "stamps"
    memory_ids: list[ImageId]  # those that the state refers to
    view_ids: dict[str, list[ImageId]]  # the rows of each "views.<name>"
    labels: dict[ImageId, Label]


@dataclass(frozen=True)
class Snapshot:
    version: Version
    holdings: Holdings
    views: dict[str, bytes]
    clock: int


def write(snapshot: Snapshot) -> bytes:
    version, holdings = snapshot.version, snapshot.holdings
    task = version.task
    views: dict[str, dict[str, bytes]] = defaultdict(dict)
    for key, embeddings in sorted(snapshot.views.items()):
        image_id, _, name = key.partition("/")
        views[name][image_id] = embeddings
    contents = {
        "class_embeddings": version.state.tensors["classes"],
        "zero_shot_embeddings": task.vocabulary.zero_shot,
        "images": holdings.embeddings(holdings.entries).half(),
        "stamps": torch.tensor([stamp_of(e) for e in holdings.entries.values()], dtype=torch.long),
    }
    for name, tensor in version.state.tensors.items():
        if name != "classes":
            contents[f"state.{name}"] = tensor
    for name, rows in views.items():
        contents[f"views.{name}"] = tensors.from_bytes(rows.values(), torch.float16).view(
            len(rows), -1
        )
    header = Header(
        format=FORMAT,
        spec=task.spec.model_dump(),
        fingerprint=task.backbone.fingerprint,
        logit_scale=task.backbone.logit_scale,
        version=version.number,
        clock=snapshot.clock,
        state_version=task.method.state_version,
        image_ids=list(holdings.entries),
        memory_ids=list(version.state.image_ids),
        view_ids={name: list(rows) for name, rows in views.items()},
        labels=dict(holdings.labels),
    )
    fields = msgspec.to_builtins(header)
    return tensors.save(contents, **fields, checksum=checksum(fields, contents))


def read(data: bytes, backbone: Backbone) -> Snapshot:
    """Refuses a file that is damaged, from a later release or from another model."""
    try:
        contents, fields = tensors.load(data, backbone.device), tensors.metadata(data)
        if fields["format"] != FORMAT:
            raise ValueError(f"it has format {fields['format']}; this release reads {FORMAT}")
        if fields.pop("checksum") != checksum(fields, contents):
            raise ValueError("its contents do not match its checksum")
        header = msgspec.convert(fields, Header)
        if header.fingerprint != backbone.fingerprint:
            raise ServiceError(
                "snapshot_mismatch",
                f"The snapshot is from another model ({header.spec['model']}, fingerprint "
                f"{header.fingerprint}) than the task's ({backbone.name}, {backbone.fingerprint}).",
            )
        return _assemble(header, contents, backbone)
    except KeyError as error:
        raise _invalid(f"it lacks {error}") from error
    except (
        SafetensorError,
        ValueError,
        TypeError,
        RuntimeError,
        LookupError,
        OverflowError,
    ) as error:
        raise _invalid(str(error)) from error


def _invalid(cause: str) -> ServiceError:
    return ServiceError("invalid_snapshot", f"This is not a usable clipshift snapshot: {cause}")


def _assemble(header: Header, contents: dict[str, Tensor], backbone: Backbone) -> Snapshot:
    spec = TaskSpec.model_validate(header.spec)
    expected = {
        "class_embeddings": (len(spec.classes), backbone.width),
        "zero_shot_embeddings": (len(spec.classes), backbone.width),
        "images": (len(header.image_ids), backbone.width),
    }
    if any(contents[name].shape != shape for name, shape in expected.items()):
        raise ValueError("its tensors do not fit its classes and model")
    if not guard.all_finite(contents.values()):
        raise ValueError("it holds non-finite numbers")
    task = Task.build(spec, backbone, contents["zero_shot_embeddings"])
    check_state_version(task, header.state_version)

    rows = zip(header.image_ids, contents["stamps"].tolist(), contents["images"].cpu(), strict=True)
    entries = {image_id: pack_entry(stamp, embedding) for image_id, stamp, embedding in rows}
    labels = {i: label for i, label in header.labels.items() if i in entries}
    holdings = Holdings(task, entries, labels)
    views = {
        view_key(image_id, name): tensors.to_bytes(embeddings, torch.float16)
        for name, image_ids in header.view_ids.items()
        for image_id, embeddings in zip(image_ids, contents[f"views.{name}"].cpu(), strict=True)
    }
    learned = {k.removeprefix("state."): v for k, v in contents.items() if k.startswith("state.")}
    state = State(learned | {"classes": contents["class_embeddings"]}, header.memory_ids)
    # A trained state may differ from a new one in its shapes, but it lacks none of its tensors.
    if missing := task.method.start().tensors.keys() - state.tensors.keys():
        raise KeyError(f"state.{min(missing)}")
    version = holdings.version(header.version, state)
    if not guard.all_finite([version.classify(task.vocabulary.zero_shot[:1]).logits]):
        raise ValueError("its state gives non-finite scores")
    return Snapshot(version, holdings, views, header.clock)


def checksum(fields: dict[str, Any], contents: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(msgspec.json.encode(fields, order="sorted"))
    for name, tensor in sorted(contents.items()):
        digest.update(f"{name} {list(tensor.shape)}".encode())
        digest.update(tensors.to_bytes(tensor, tensor.dtype))
    return digest.hexdigest()
