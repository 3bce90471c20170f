"""Brings what an earlier release stored up to this one's format."""

from collections import defaultdict
from typing import Any

from msgspec import json

from clipshift.service.store.base import Document, Shelf, Store, Writes
from clipshift.service.store.entries import Entry

_LARGEST_BUFFER = 65_536
_STAMP_BYTES = 8


def current(store: Store, task: str, stored: bytes | None) -> bytes | None:
    """A task's record, once the task has this release's format.

    It moves whole or not at all, so any number of processes may try. An earlier release that is
    still running cannot read the new record, and so cannot write to the task any more.
    """
    while stored and b'"weights":' not in stored:
        store.commit(task, stored, _record(json.decode(stored)), _shelves(store, task))
        stored = store.record(task)
    return stored


def upgrade_spec(spec: dict[str, Any]) -> dict[str, Any]:
    """From a store or a snapshot of format 1."""
    options = spec["options"]
    # Over 4,096 classes, the default was larger than the option allows.
    options = options | {"buffer_size": min(options["buffer_size"], _LARGEST_BUFFER)}
    options["keep_thumbnails"] = False
    if spec["method"] == "auto":  # its images were stored without the companion's features
        options["companion"] = False
    return spec | {"options": options}


def _record(fields: dict[str, Any]) -> bytes:
    kept = ("model", "epoch", "version", "frozen", "images_seen", "waiting", "settled", "commits")
    return json.encode(
        {name: fields[name] for name in kept}
        | {
            "weights": fields["fingerprint"].removesuffix("+fast"),
            "origin": fields["epoch"],
            "progress": {"images": fields["clock"]},
            "revision": fields["revision"] + 1,  # so that the learner writes its advice
        }
    )


def _shelves(store: Store, task: str) -> Writes:
    writes: Writes = defaultdict(dict)
    views: dict[str, dict[str, bytes]] = defaultdict(dict)
    for key, embeddings in store.read(task, Shelf.VIEWS).items():
        image_id, _, name = key.partition("/")
        views[image_id][name.removesuffix("+fast")] = embeddings
        writes[Shelf.VIEWS][key] = None
    for shelf in (Shelf.INBOX, Shelf.IMAGES):
        for image_id, old in store.read(task, shelf).items():
            stamp, embedding = int.from_bytes(old[:_STAMP_BYTES], "big"), old[_STAMP_BYTES:]
            writes[shelf][image_id] = Entry(stamp, {"model": embedding} | views[image_id]).pack()
    if old_ones := store.read(task, Shelf.DOCUMENTS, [Document.SPEC, Document.STATE]):
        writes[Shelf.DOCUMENTS] = {
            Document.SPEC: json.encode(upgrade_spec(json.decode(old_ones[Document.SPEC]))),
            Document.STATE: _state(old_ones[Document.STATE]),
            Document.ADVICE: b"[]",
        }
    return writes


def _state(file: bytes) -> bytes:
    """One key of the safetensors file's metadata has another name."""
    end = 8 + int.from_bytes(file[:8], "little")
    header = file[8:end].replace(b'"image_ids":', b'"memory_ids":', 1)
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + file[end:]
