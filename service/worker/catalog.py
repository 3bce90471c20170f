"""Each task's published version and its buffer, kept in step with the store."""

from dataclasses import dataclass, replace

from clipshift.adapters.core import snapshot, tensor_files
from clipshift.adapters.core.buffer import Buffer, no_images
from clipshift.adapters.core.features import Images
from clipshift.adapters.core.method import Method, State
from clipshift.adapters.core.version import Version, referred_to
from clipshift.adapters.encoders import Backbone
from clipshift.service.spec import TaskSpec
from clipshift.service.store import Document, Records, Shelf, TaskRecord
from clipshift.service.store.records import no_task
from clipshift.service.worker.cache import TaskCache
from clipshift.service.worker.models import Models
from clipshift.service.worker.shelves import unpack_images


@dataclass(frozen=True)
class Published:
    record: TaskRecord
    spec: TaskSpec
    version: Version

    @property
    def method(self) -> Method:
        return self.version.method

    @property
    def nbytes(self) -> int:
        return self.version.nbytes


@dataclass(frozen=True)
class _Copy:
    """A buffer that includes at least this many of its task's `changes`."""

    buffer: Buffer
    changes: int

    @property
    def nbytes(self) -> int:
        return self.buffer.nbytes


class Catalog:
    def __init__(self, records: Records, models: Models, budget: int) -> None:
        self.records, self.models, self.cache = records, models, TaskCache(budget)

    def published(self, task_id: str) -> Published:
        """The task's record as it is now, with the version that it names."""
        record = self.records.get(task_id)
        cached: Published | None = self.cache.get(task_id, "published", record.epoch)
        if cached and (cached.version.number, cached.record.practices) == (
            record.version,
            record.practices,
        ):
            return replace(cached, record=record)

        known = {record.epoch: (cached.spec, cached.method)} if cached else {}

        def read(record: TaskRecord) -> tuple[TaskRecord, TaskSpec, Method, State, Images]:
            if record.epoch not in known:
                known[record.epoch] = self._read_method(task_id, record)
            spec, method = known[record.epoch]
            backbone, file = self.backbone(record), self._read(task_id, Document.STATE)
            tensors = tensor_files.load(file, backbone.device)
            state = snapshot.rebuild_state(method, tensors, tensor_files.metadata(file))
            held = (
                self.buffer(task_id, record).images if referred_to(state) else no_images(backbone)
            )
            return record, spec, method, state, held

        record, spec, method, state, held = self.records.read_steadily(task_id, read)
        published = Published(record, spec, Version.of(method, record.version, state, held))
        self.remember(task_id, published)
        return published

    def remember(self, task_id: str, published: Published) -> None:
        self.cache.put(task_id, "published", published, published.record.epoch)

    def backbone(self, record: TaskRecord) -> Backbone:
        return self.models.matching(record.model, record.fingerprint)

    def buffer(self, task_id: str, record: TaskRecord) -> Buffer:
        """As of `record`, or later. Only what has changed since the last call is read."""
        copy: _Copy | None = self.cache.get(task_id, "buffer", record.origin)
        if copy and copy.changes >= record.changes:
            return replace(copy.buffer, progress=record.progress)
        changed = None  # everything
        if copy:
            changed = self.records.changed_images(task_id, copy.changes, record.changes)
        stored = self.records.store.read(task_id, Shelf.IMAGES, changed)
        # Labels are read second, so that a new example is never taken for an unlabelled image.
        labels = self.records.labels(task_id, changed)
        images = unpack_images(stored, self.backbone(record))
        if copy and changed:
            rest = copy.buffer.without(changed)
            images, labels = rest.images.joined(images), {**rest.labels, **labels}
        labels = {i: label for i, label in labels.items() if i in images.places}
        buffer = Buffer(images, labels, record.progress)
        self.cache.put(task_id, "buffer", _Copy(buffer, record.changes), record.origin)
        return buffer

    def inbox(self, task_id: str, record: TaskRecord) -> Images:
        return unpack_images(self.records.store.read(task_id, Shelf.INBOX), self.backbone(record))

    def _read(self, task_id: str, document: Document) -> bytes:
        if found := self.records.store.read(task_id, Shelf.DOCUMENTS, [document]):
            return found[document]
        raise no_task(task_id)

    def _read_method(self, task_id: str, record: TaskRecord) -> tuple[TaskSpec, Method]:
        backbone, both = self.backbone(record), [Document.SPEC, Document.ZERO_SHOT]
        if not (found := self.records.store.read(task_id, Shelf.DOCUMENTS, both)):
            raise no_task(task_id)
        spec = TaskSpec.model_validate_json(found[Document.SPEC])
        zero_shot = tensor_files.load(found[Document.ZERO_SHOT], backbone.device)["classes"]
        return spec, self.models.method(spec, backbone, zero_shot)
