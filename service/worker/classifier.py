"""Answers a batch of requests, from any tasks, with one pass through each model."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from msgspec import json
from msgspec.structs import replace
from torch import Tensor

from clipshift.adapters.encoders import Backbone
from clipshift.service.jobs import Classified, Classify, Image
from clipshift.service.spec import TaskSpec, parse
from clipshift.service.worker import inbox, metrics, snapshots, tensors
from clipshift.service.worker.answers import answer, with_views
from clipshift.service.worker.catalog import Catalog
from clipshift.service.worker.encoder import Encoder
from clipshift.service.worker.task import Task, Version

T = TypeVar("T")
Outcome = Classified | Exception

NO_TASK = ""  # under which requests that bring their own classes are cached


@dataclass(frozen=True)
class Classifier:
    catalog: Catalog
    encode: Encoder
    keep_pixels: Callable[[str, Sequence[Image]], None]

    def __call__(self, jobs: Sequence[Classify]) -> Iterator[tuple[int, Outcome]]:
        """Each job's place and outcome, as soon as it has one. A job fails alone."""
        # Jobs that differ only in their images are scored and stored as one.
        alike: dict[bytes, list[int]] = defaultdict(list)
        for place, job in enumerate(jobs):
            alike[json.encode(replace(job, images=[], deadline=0))].append(place)
        groups = list(alike.values())
        merged = [
            replace(jobs[places[0]], images=[image for p in places for image in jobs[p].images])
            for places in groups
        ]
        for group, outcome in self._outcomes(merged):
            start = 0
            for place in groups[group]:
                own = slice(start, start := start + len(jobs[place].images))
                if isinstance(outcome, Classified):
                    yield (
                        place,
                        Classified(outcome.version, outcome.answers[own], outcome.embeddings[own]),
                    )
                else:  # again by itself, in case another job was at fault
                    yield place, outcome if len(jobs) == 1 else next(self([jobs[place]]))[1]

    def _outcomes(self, jobs: Sequence[Classify]) -> Iterator[tuple[int, Outcome]]:
        by_model: dict[Backbone, dict[int, Version]] = defaultdict(dict)
        for place, job in enumerate(jobs):
            if isinstance(version := _attempt(self._version_for, job), Exception):
                yield place, version
            else:
                by_model[version.task.backbone][place] = version

        for backbone, versions in by_model.items():
            images = [(jobs[p].task, image) for p in versions for image in jobs[p].images]
            if isinstance(encoded := _attempt(self.encode, backbone, images), Exception):
                yield from ((place, encoded) for place in versions)
                continue
            shares = encoded.split([len(jobs[place].images) for place in versions])
            for (place, version), embeddings in zip(versions.items(), shares, strict=True):
                yield place, _attempt(self._finish, jobs[place], version, embeddings)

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
                self._take_in(job, embeddings)
        if job.return_embeddings:
            result.embeddings = [tensors.to_bytes(row, torch.float32) for row in inputs]
        return result

    def _take_in(self, job: Classify, embeddings: Tensor) -> None:
        head, version = self.catalog.published(job.task)  # a pinned snapshot may have answered
        method, image_ids = version.task.method, [image.id for image in job.images]
        if method.learns_from_stream and method.needs_pixels and not head.frozen:
            self.keep_pixels(job.task, job.images)
        inbox.take_in(self.catalog.records, job.task, version.task, image_ids, embeddings)


def _attempt(work: Callable[..., T], *arguments: object) -> T | Exception:
    try:
        return work(*arguments)
    except Exception as error:
        return error
