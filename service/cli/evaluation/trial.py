"""One method, tried on a library's images."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from clipshift.adapters.core.features import Features, Images
from clipshift.adapters.core.labels import Label
from clipshift.adapters.core.method import Method
from clipshift.adapters.core.stream import Stream
from clipshift.adapters.core.version import BLOCK
from clipshift.service.cli.evaluation.library import Library
from clipshift.service.results import Answer
from clipshift.service.worker.answers import answer


class Trial(Stream):
    def __init__(self, method: Method, library: Library) -> None:
        super().__init__(method, library.encode)
        self._library = library

    def add_examples(self, image_ids: Sequence[str], labels: Sequence[str | None]) -> None:
        if image_ids:
            given = dict(zip(image_ids, map(Label, labels), strict=True))
            self.teach(Images.of(image_ids, self._features(image_ids)), given)

    def study(self, image_ids: Sequence[str]) -> None:
        """Take in all the images, and only then learn from them."""
        if image_ids:
            self.learn(Images.of(image_ids, self._features(image_ids)))

    def replay(
        self,
        image_ids: Sequence[str],
        batch_size: int = 32,
        advance: Callable[[int], None] = lambda _: None,
        *,
        learn: bool = True,
    ) -> list[Answer]:
        """Answer each batch, then learn from it."""
        answers = []
        for start in range(0, len(image_ids), batch_size):
            features = self._features(batch := image_ids[start : start + batch_size])
            routing = self.version.route(batch, features)
            answers += answer(self.version, features, top_k=1, routing=routing)
            if learn:
                self.learn(Images.of(batch, features))
            advance(len(batch))
        return answers

    def logits(self, image_ids: Sequence[str]) -> Tensor:
        """[N, C]. An answer's scores are too rounded to recover them."""
        blocks = (image_ids[start : start + BLOCK] for start in range(0, len(image_ids), BLOCK))
        return torch.cat(
            [self.version.score_as_answered(b, self._features(b)).logits for b in blocks]
        ).cpu()

    def _features(self, image_ids: Sequence[str]) -> Features:
        return self._library.features(self.version.method.features, image_ids)
