"""A saved task, which answers and no longer learns."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from clipshift._images import File, ImageLike, batches, several
from clipshift.adapters.core.snapshot import read_header
from clipshift.adapters.cores import usable_cores
from clipshift.errors import invalid, translated
from clipshift.results import Result
from clipshift.service.errors import ServiceError
from clipshift.service.images.decoding import decode
from clipshift.service.jobs import Image
from clipshift.service.settings import load_settings
from clipshift.service.worker.answers import answer
from clipshift.service.worker.encoder import Encoder
from clipshift.service.worker.models import describe_model, load_models
from clipshift.service.worker.routing import Question, encode


class Classifier:
    """From `clipshift.load`. It gives the answers that the task gave when it was saved."""

    def __init__(self, snapshot: bytes, device: str | None) -> None:
        with translated():
            model = str(read_header(snapshot).spec.get("model"))
            models = load_models(load_settings(model=[model], device=device))
            (backbone,) = models.backbones
            self._version = models.open_snapshot(snapshot, backbone).version
        self._recipe, self._encoder = describe_model(backbone).preprocessing, Encoder()

    def __repr__(self) -> str:
        return f"Classifier({len(self.classes)} classes, {self._version.vocabulary.backbone.name})"

    @property
    def classes(self) -> list[str]:
        """Their ids."""
        return list(self._version.vocabulary.ids)

    def classify(
        self, images: ImageLike | Iterable[ImageLike], *, top_k: int = 5, explain: bool = False
    ) -> list[Result]:
        """One result for each image, in order. A bad image fails alone, and has an `error`."""
        if not isinstance(top_k, int) or top_k < 1:
            raise invalid("top_k must be a whole number, from 1.")
        results: list[dict[str, Any]] = []
        with ThreadPoolExecutor(usable_cores()) as decoders, translated():
            for batch in batches(several(images)):
                results += self._answer(list(decoders.map(self._decode, batch)), top_k, explain)
        return [*map(Result.of, results)]

    def _decode(self, file: File) -> tuple[File, Image | None]:
        try:
            return file, None if file.error else decode(file.content, self._recipe)
        except ServiceError as error:
            return replace(file, error=error), None

    def _answer(
        self, decoded: Sequence[tuple[File, Image | None]], top_k: int, explain: bool
    ) -> list[dict[str, Any]]:
        good = [image for _, image in decoded if image]
        version, question = self._version, Question("", self._version, good)
        encode(self._encoder, version.vocabulary.backbone, [question])
        features, routing = question.features, question.routing
        answers = iter(answer(version, features, top_k, explain, routing=routing) if good else ())
        return [
            {"filename": file.name, "image_id": image.id, **next(answers)}
            if image
            else file.failure()
            for file, image in decoded
        ]
