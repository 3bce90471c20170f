"""Other CLIP models that label the buffer in the background, as in UPL*."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from pydantic import Field
from torch import Tensor

from clipshift.adapters.core.labels import UNLABELLED
from clipshift.adapters.core.method import Lesson, Options
from clipshift.adapters.encoders import Backbone
from clipshift.adapters.selection import rank_within_class
from clipshift.adapters.views import Views, unchanged
from clipshift.adapters.vocabulary import Vocabulary, embed_names


class TeacherOptions(Options):
    teachers: list[str] = Field([], max_length=8)  # the task's own model may be one of them
    teacher_images: int = Field(64, ge=1, le=4096)  # per class, on average, that they are shown


def teacher_views(teacher: Backbone) -> Views:
    return Views(f"teacher-{teacher.fingerprint}", teacher, unchanged, 1)


def sample_of(image_ids: Sequence[str], classes: Tensor, size: int) -> Tensor:
    """`size` rows, from each class [N] in turn.

    Drawn by id, not by confidence: a teacher has most to add where the student is unsure, and
    the sample barely changes from one update to the next, so few images need encoding anew.
    """
    lots = classes.new_tensor([zlib.crc32(image_id.encode()) for image_id in image_ids])
    return rank_within_class(classes, lots).argsort(stable=True)[:size].sort().values


class Teachers:
    """A task's teachers. It is false if there are none."""

    def __init__(self, student: Vocabulary, options: TeacherOptions) -> None:
        self._student, self._options = student, options

    def __bool__(self) -> bool:
        return bool(self._options.teachers)

    def consult(self, lesson: Lesson) -> tuple[Tensor, Tensor]:
        """The unlabelled rows [n] that the teachers saw, and their mean probabilities [n, C].

        Images whose pixels were gone before the teachers' turn are left out.
        """
        rows = (lesson.labels == UNLABELLED).nonzero()[:, 0]
        guesses = self._student.logits(lesson.images[rows])
        if not self or not len(rows):
            return rows[:0], guesses[:0]
        image_ids = [lesson.image_ids[row] for row in rows.tolist()]
        size = self._options.teacher_images * len(self._student.ids)
        rows = rows[sample_of(image_ids, guesses.argmax(1), size)]

        opinions, seen = [], torch.ones_like(rows, dtype=torch.bool)
        for teacher in self._vocabularies:
            images = self._embeddings(teacher, lesson, rows)
            opinions.append(teacher.logits(images).softmax(1))
            seen &= images.any(1)
        return rows[seen], torch.stack(opinions).mean(0)[seen]

    def _embeddings(self, teacher: Vocabulary, lesson: Lesson, rows: Tensor) -> Tensor:
        if teacher is self._student:
            return lesson.images[rows]
        return lesson.look(teacher_views(teacher.backbone), rows)

    @cached_property
    def _vocabularies(self) -> list[Vocabulary]:
        """Made at the first update, so that a worker without the teachers can still answer."""
        student = self._student
        backbones = dict.fromkeys(map(student.find_model, self._options.teachers))
        return [
            student
            if backbone is student.backbone
            else replace(
                student,
                backbone=backbone,
                zero_shot=embed_names(backbone, student.names, student.templates),
            )
            for backbone in backbones
        ]
