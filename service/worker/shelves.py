"""The core's objects, to and from the store's shelves."""

from collections.abc import Mapping

import torch
from msgspec import json

from clipshift.adapters.core import snapshot, tensor_files
from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.features import MODEL, Images
from clipshift.adapters.core.version import Version
from clipshift.adapters.encoders import Backbone
from clipshift.service.spec import TaskSpec
from clipshift.service.store import Document, Shelf, TaskRecord, Writes, entries


def pack_images(images: Images) -> dict[str, bytes]:
    columns = {
        name: (tensor_files.to_rows(rows, torch.float16), rows.any(1).tolist())
        for name, rows in images.features.items()
    }
    return {
        image_id: entries.Entry(
            stamp, {name: rows[row] for name, (rows, has) in columns.items() if has[row]}
        ).pack()
        for row, (image_id, stamp) in enumerate(
            zip(images.ids, images.stamps.tolist(), strict=True)
        )
    }


def unpack_images(stored: Mapping[str, bytes], backbone: Backbone) -> Images:
    """Oldest first."""
    found = {image_id: entries.unpack(entry) for image_id, entry in stored.items()}
    image_ids = sorted(found, key=lambda image_id: (found[image_id].stamp, image_id))
    sizes = {name: len(row) for entry in found.values() for name, row in entry.features.items()}
    features = {}
    for name, size in (sizes | {MODEL: 2 * backbone.width}).items():
        zeros = bytes(size)
        rows = (found[image_id].features.get(name, zeros) for image_id in image_ids)
        features[name] = tensor_files.from_rows(rows, torch.float16, size // 2).to(backbone.device)
    stamps = [found[image_id].stamp for image_id in image_ids]
    return Images(
        image_ids, torch.tensor(stamps, dtype=torch.long, device=backbone.device), features
    )


def write_spec(spec: TaskSpec, version: Version, writes: Writes) -> None:
    writes[Shelf.DOCUMENTS] |= {
        Document.SPEC: spec.model_dump_json().encode(),
        Document.ZERO_SHOT: tensor_files.save({"classes": version.vocabulary.zero_shot}),
    }


def pack_state(version: Version) -> bytes:
    return tensor_files.save(version.state.tensors, **snapshot.describe_state(version))


def write_buffer(before: Buffer, after: Buffer, record: TaskRecord, writes: Writes) -> None:
    """Only what differs. An image that is in both keeps its entry."""
    old, new = before.images.places.keys(), after.images.places.keys()
    writes[Shelf.IMAGES] |= dict.fromkeys(old - new) | pack_images(after.images.only(new - old))
    writes[Shelf.LABELS] |= dict.fromkeys(before.labels.keys() - after.labels.keys())
    for image_id, label in after.labels.items() - before.labels.items():
        writes[Shelf.LABELS][image_id] = json.encode(label)
    record.progress = after.progress
