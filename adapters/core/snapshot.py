"""The snapshot format: one safetensors file, described in docs/snapshots.md."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from safetensors import SafetensorError
from torch import Tensor

from clipshift.adapters.core import guard, tensor_files
from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.features import MODEL, Images
from clipshift.adapters.core.labels import Label, Progress
from clipshift.adapters.core.method import Method, State
from clipshift.adapters.core.version import Version
from clipshift.adapters.encoders import Backbone
from clipshift.adapters.errors import InvalidSnapshot, SnapshotMismatch

FORMAT = 2

Count = Annotated[int, Meta(ge=0, le=2**53)]
ImageId = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]


class Header(Struct, kw_only=True):
    """The defaults are what format 1, which lacks those fields, means."""

    format: int
    spec: dict[str, Any]
    fingerprint: str
    logit_scale: float
    version: Count
    clock: Count
    label_clock: Count = 0
    image_ids: list[ImageId]  # the rows of "images" and "stamps"
    pending: Count = 0  # how many of them, at the end, have yet to be learned from
    view_ids: dict[str, list[ImageId]]  # the rows of each "views.<name>"
    labels: dict[ImageId, Label]
    state_version: int
    memory_ids: list[ImageId]  # those that the state refers to
    learned: tuple[Count, Count] | None = None  # the two clocks, when the state was learned
    obeyed: dict[ImageId, str | None] = {}


@dataclass(frozen=True)
class Snapshot:
    spec: dict[str, Any]  # the service's business
    version: Version
    buffer: Buffer
    pending: Images


def describe_state(version: Version) -> dict[str, Any]:
    """The metadata that goes with a state's tensors."""
    state = version.state
    return {
        "state_version": version.method.state_version,
        "memory_ids": list(state.image_ids),
        "learned": (state.progress.images, state.progress.labels),
        "obeyed": dict(state.obeyed),
    }


def rebuild_state(method: Method, tensors: dict[str, Tensor], fields: Mapping[str, Any]) -> State:
    if (found := fields["state_version"]) > method.state_version:
        raise SnapshotMismatch(
            f"The method's state has version {found}, and this release reads "
            f"up to version {method.state_version}. Upgrade clipshift."
        )
    # Format 1 kept one clock, among the tensors.
    learned = fields.get("learned") or (int(tensors.pop("clock", 0)), 0)
    return State(tensors, fields["memory_ids"], Progress(*learned), fields.get("obeyed", {}))


def write(snapshot: Snapshot, class_embeddings: Tensor) -> bytes:
    """`class_embeddings` are the version's linear stand-in."""
    version, buffer = snapshot.version, snapshot.buffer
    pending = snapshot.pending.without(buffer.images.ids).stamped(buffer.progress.images + 1)
    images = buffer.images.joined(pending).only([*buffer.images.ids, *pending.ids])
    backbone = version.vocabulary.backbone
    contents = {f"state.{name}": tensor for name, tensor in version.state.tensors.items()} | {
        "class_embeddings": class_embeddings,
        "zero_shot_embeddings": version.vocabulary.zero_shot,
        "images": images.features[MODEL],
        "stamps": images.stamps,
    }
    view_ids = {}
    for name in sorted(images.features.keys() - {MODEL}):
        present = images.features[name].any(1)
        view_ids[name] = [i for i, has in zip(images.ids, present.tolist(), strict=True) if has]
        contents[f"views.{name}"] = images.features[name][present]
    header = Header(
        format=FORMAT,
        spec=snapshot.spec,
        fingerprint=backbone.fingerprint,
        logit_scale=backbone.logit_scale,
        version=version.number,
        clock=buffer.progress.images,
        label_clock=buffer.progress.labels,
        image_ids=list(images.ids),
        pending=len(pending),
        view_ids=view_ids,
        labels=dict(buffer.labels),
        **describe_state(version),
    )
    fields = msgspec.to_builtins(header)
    return tensor_files.save(contents, **fields, checksum=checksum(fields, contents))


def read_header(data: bytes) -> Header:
    with _refusing_damage():
        fields = tensor_files.metadata(data)
        if (found := fields["format"]) not in range(1, FORMAT + 1):
            raise ValueError(f"it has format {found}; this release reads up to {FORMAT}")
        header = msgspec.convert(fields, Header)
    header.fingerprint = header.fingerprint.removesuffix("+fast")  # as format 1 had it
    return header


def read(data: bytes, backbone: Backbone, build: Callable[[Header, Tensor], Method]) -> Snapshot:
    """Refuses a file that is damaged, from a later release or from another model.

    `build` makes the method that the header's spec names, given the zero-shot class embeddings.
    """
    header = read_header(data)
    with _refusing_damage():
        contents, fields = tensor_files.load(data, backbone.device), tensor_files.metadata(data)
        if fields.pop("checksum") != checksum(fields, contents):
            raise ValueError("its contents do not match its checksum")
        if header.fingerprint != backbone.fingerprint:
            raise SnapshotMismatch(
                f"The snapshot is from another model ({header.spec['model']}, fingerprint "
                f"{header.fingerprint}) than the task's ({backbone.name}, {backbone.fingerprint})."
            )
        contents.setdefault("state.classes", contents["class_embeddings"])  # one, in format 1
        _check_tensors(header, contents, backbone.width)
        return _assemble(header, contents, build(header, contents["zero_shot_embeddings"]))


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InvalidSnapshot(f"it lacks {error}") from error
    except msgspec.DecodeError as error:
        raise InvalidSnapshot(f"its header cannot be read ({error})") from error
    except (
        SafetensorError,
        ValueError,
        TypeError,
        RuntimeError,
        LookupError,
        OverflowError,
    ) as error:
        raise InvalidSnapshot(str(error)) from error


def _check_tensors(header: Header, contents: dict[str, Tensor], width: int) -> None:
    per_class, images = (len(header.spec["classes"]), width), len(set(header.image_ids))
    expected: dict[str, tuple[int, ...]] = {"images": (images, width), "stamps": (images,)}
    for name in ("class_embeddings", "zero_shot_embeddings", "state.classes"):
        expected[name] = per_class
    if any(contents[name].shape != shape for name, shape in expected.items()):
        raise ValueError("its tensors do not fit its classes and model")
    if images != len(header.image_ids) or header.pending > images:
        raise ValueError("its list of images does not fit its tensors")
    if not guard.all_finite(contents.values()):
        raise ValueError("it holds non-finite numbers")


def _assemble(header: Header, contents: dict[str, Tensor], method: Method) -> Snapshot:
    stamps = contents["stamps"].long()
    images = Images(header.image_ids, stamps, {MODEL: contents["images"].half()})
    for name, image_ids in header.view_ids.items():
        rows, views = images.rows_of(image_ids), contents[f"views.{name}"]
        images = images.with_feature(name.removesuffix("+fast"), rows, views)
    if any(images.feature(f.name, f.width).shape[1] != f.width for f in method.features):
        raise ValueError("its images' features do not fit its method")
    held = images[: len(images) - header.pending]
    labels = {i: label for i, label in header.labels.items() if i in held.places}
    buffer = Buffer(held, labels, Progress(header.clock, header.label_clock))

    learned = {k.removeprefix("state."): v for k, v in contents.items() if k.startswith("state.")}
    state = rebuild_state(method, learned, msgspec.structs.asdict(header))
    # A trained state may differ from a new one in its shapes, but it lacks none of its tensors.
    if missing := method.start().tensors.keys() - state.tensors.keys():
        raise KeyError(f"state.{min(missing)}")
    version = Version.of(method, header.version, state, held)
    probe = Images.of([""], {MODEL: method.vocabulary.zero_shot[:1]})
    if not guard.all_finite([version.score_held(probe, as_answered=True).logits]):
        raise ValueError("its state gives non-finite scores")
    return Snapshot(header.spec, version, buffer, images[len(held) :])


def checksum(fields: dict[str, Any], contents: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(msgspec.json.encode(fields, order="sorted"))
    for name, tensor in sorted(contents.items()):
        digest.update(f"{name} {list(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()
