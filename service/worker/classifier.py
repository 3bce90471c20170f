"""Answers a batch of requests, from any tasks, with one pass through each model."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from msgspec import json
from torch import Tensor

from adapters.backbone import Backbone
from service import limits
from service.jobs import Classified, Classify, Image
from service.spec import TaskSpec, parse
from service.store import Head, Shelf, Writes
from service.worker import metrics, snapshots, tensors
from service.worker.answers import answer, with_views
from service.worker.catalog import Catalog
from service.worker.encoder import Encoder
from service.worker.holdings import pack_entry
from service.worker.task import Task, Version

NO_TASK = ""  # under which requests that bring their own classes are cached


@dataclass(frozen=True)
class Classifier:
    catalog: Catalog
    encode: Encoder
    keep_pixels: Callable[[str, Sequence[Image]], None]

    def __call__(self, jobs: Sequence[Classify]) -> Iterator[tuple[int, Classified | Exception]]:
        """Each job's place and outcome, as soon as it has one. A job fails alone."""
        by_model: dict[Backbone, dict[int, Version]] = defaultdict(dict)
        for place, job in enumerate(jobs):
            try:
                version = self._version_for(job)
                by_model[version.task.backbone][place] = version
            except Exception as error:
                yield place, error

        for backbone, versions in by_model.items():
            images = [
                (jobs[place].task, image) for place in versions for image in jobs[place].images
            ]
            try:
                encoded = self.encode(backbone, images).split(
                    [len(jobs[p].images) for p in versions]
                )
            except Exception as error:
                for place in versions:  # one at a time, to find the job at fault
                    yield place, error if len(versions) == 1 else next(self([jobs[place]]))[1]
                continue
            for (place, version), embeddings in zip(versions.items(), encoded, strict=True):
                try:
                    yield place, self._finish(jobs[place], version, embeddings)
                except Exception as error:
                    yield place, error

    def _version_for(self, job: Classify) -> Version:
        if job.spec is not None:
            return self._zero_shot_for(job.spec)
        if job.snapshot is not None:
            return snapshots.pinned(self.catalog, job.task, job.snapshot)
        return self.catalog.published(job.task)[1]

    def _zero_shot_for(self, fields: dict[str, object]) -> Version:
        key = hashlib.sha256(json.encode(fields)).digest()
        if not (version := self.catalog.cache.get(NO_TASK, key)):
            spec = parse(TaskSpec, fields)
            task = Task.build(spec, self.catalog.models.named(spec.model))
            version = task.version(0, task.method.start(), task.vocabulary.zero_shot[:0])
            self.catalog.cache.put(NO_TASK, key, version)
        return version

    def _finish(self, job: Classify, version: Version, embeddings: Tensor) -> Classified:
        inputs = with_views(version, job.images, embeddings)
        with metrics.STAGE_SECONDS.labels("score").time():
            result = Classified(version.number, answer(version, inputs, job.top_k, job.explain))
        if job.learn:
            with metrics.STAGE_SECONDS.labels("store").time():
                self._take_in(job, embeddings.cpu())
        if job.return_embeddings:
            result.embeddings = [tensors.to_bytes(row, torch.float32) for row in inputs]
        return result

    def _take_in(self, job: Classify, embeddings: Tensor) -> None:
        """Put the images in the task's inbox, before the reply goes out."""
        head, version = self.catalog.published(job.task)
        task, store = version.task, self.catalog.records.store
        if head.frozen:
            return
        if task.method.learns_from_stream and task.method.needs_pixels:
            self.keep_pixels(job.task, job.images)
        rows = {image.id: row for image, row in zip(job.images, embeddings, strict=True)}

        def append(head: Head, writes: Writes) -> None:
            if head.frozen or head.fingerprint != task.backbone.fingerprint:
                return
            held = store.read(job.task, Shelf.INBOX, rows) | store.read(
                job.task, Shelf.IMAGES, rows
            )
            new = [image_id for image_id in rows if image_id not in held]
            # An inbox beyond this would only be evicted again, unseen.
            room = (
                task.buffer_size + limits.IMAGES_PER_REQUEST - head.waiting
                if task.method.learns_from_stream
                else 0
            )
            for stamp, image_id in enumerate(kept := new[: max(0, room)], head.images_seen):
                writes[Shelf.INBOX][image_id] = pack_entry(stamp, rows[image_id])
            head.images_seen += len(new)
            head.waiting += len(kept)
            head.revision += bool(kept)

        self.catalog.records.edit(job.task, append)
