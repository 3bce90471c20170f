"""Answers a batch of requests, from any tasks, with one pass through each model."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from msgspec import json
from msgspec.structs import replace

from clipshift.adapters.core import tensor_files
from clipshift.adapters.core.features import Features
from clipshift.adapters.core.version import Version
from clipshift.adapters.encoders import Backbone
from clipshift.service.jobs import Classified, Classify
from clipshift.service.spec import TaskSpec, parse
from clipshift.service.worker import metrics, snapshots
from clipshift.service.worker.answers import answer
from clipshift.service.worker.catalog import Catalog
from clipshift.service.worker.encoder import Encoder
from clipshift.service.worker.intake import Intake
from clipshift.service.worker.routing import Question, encode

Outcome = Classified | Exception

NO_TASK = ""  # under which requests that bring their own classes are cached


@dataclass(frozen=True)
class Answerer:
    catalog: Catalog
    encoder: Encoder
    intake: Intake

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
                        Classified(outcome.version, outcome.answers[own], outcome.features[own]),
                    )
                else:  # again by itself, in case another job was at fault
                    yield place, outcome if len(jobs) == 1 else next(self([jobs[place]]))[1]

    def _outcomes(self, jobs: Sequence[Classify]) -> Iterator[tuple[int, Outcome]]:
        by_model: dict[Backbone, dict[int, Question]] = defaultdict(dict)
        for place, job in enumerate(jobs):
            if isinstance(version := _attempt(self._version_for, job), Exception):
                yield place, version
            else:
                question = Question(job.task, version, job.images, job.among or ())
                by_model[version.vocabulary.backbone][place] = question

        for backbone, questions in by_model.items():
            failure = _attempt(encode, self.encoder, backbone, [*questions.values()])
            for place, question in questions.items():
                yield place, failure or _attempt(self._finish, jobs[place], question)

    def _version_for(self, job: Classify) -> Version:
        if job.spec is not None:
            return self._zero_shot_for(job.spec)
        if job.snapshot is not None:
            return snapshots.pinned(self.catalog, job.task, job.snapshot)
        return self.catalog.published(job.task).version

    def _zero_shot_for(self, fields: dict[str, object]) -> Version:
        key, models = hashlib.sha256(json.encode(fields)).digest(), self.catalog.models
        if not (version := self.catalog.cache.get(NO_TASK, key)):
            spec = parse(TaskSpec, fields)
            version = Version.first(models.method(spec, models.named(spec.model)))
            self.catalog.cache.put(NO_TASK, key, version)
        return version

    def _finish(self, job: Classify, question: Question) -> Classified:
        version, features, routing = question.version, question.features, question.routing
        with metrics.STAGE_SECONDS.labels("score").time():
            answers = answer(version, features, job.top_k, job.explain, job.among, routing)
        if job.learn or job.listed:
            with metrics.STAGE_SECONDS.labels("store").time():
                self.intake(job, question, answers)
        if version.method.cascades:
            for encoder, count in Counter(said["answered_by"] for said in answers).items():
                metrics.CASCADE_ANSWERS.labels(encoder).inc(count)
        return Classified(
            version.number, answers, _by_image(features) if job.return_features else []
        )


def _by_image(features: Features) -> list[dict[str, bytes]]:
    """Without the rows of zeros, which a cascade has not encoded."""
    columns = (tensor_files.to_rows(rows, torch.float32) for rows in features.values())
    return [
        {name: row for name, row in zip(features, rows, strict=True) if any(row)}
        for rows in zip(*columns, strict=True)
    ]


def _attempt[T](work: Callable[..., T], *arguments: object) -> T | Exception:
    try:
        return work(*arguments)
    except Exception as error:
        return error
