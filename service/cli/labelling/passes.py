"""Labels a set of files: learn from them first, then answer for each with the one final version."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from rich.progress import Progress

from clipshift.service import jobs
from clipshift.service.errors import ServiceError
from clipshift.service.results import Answer, Status

BATCH = 32
TOP = 5  # candidates in each answer

Loaded = jobs.Image | ServiceError
Outcome = tuple[str, Answer] | ServiceError  # the image's id and answer, or why there is none


class Labeller(Protocol):
    """A task in this process or on a server."""

    def load(self, paths: Sequence[Path], advance: Callable[[int], None]) -> Iterable[Loaded]:
        """Each file as an image, or why it is none."""

    def begin(self, images: Sequence[jobs.Image]) -> int:
        """Get the task ready, and say how many of the images it can learn from."""

    def learn(self, batch: Sequence[jobs.Image]) -> None:
        """Take the images in, and wait for the update."""

    def answer(self, batch: Sequence[jobs.Image]) -> Sequence[Answer | ServiceError]: ...

    def status(self) -> Status: ...

    def finish(self) -> None:
        """Clear away what the run made, now that its output is written."""


def label(labeller: Labeller, paths: Sequence[Path], bars: Progress) -> dict[Path, Outcome]:
    advance = partial(bars.advance, bars.add_task("Reading", total=len(paths)))
    loaded = dict(zip(paths, labeller.load(paths, advance), strict=True))
    # In the order of their hashes: a shuffle that no renaming or copying of files can change,
    # and any beginning of which is a fair sample.
    distinct = {image.id: image for image in loaded.values() if isinstance(image, jobs.Image)}
    images = [distinct[image_id] for image_id in sorted(distinct)]

    def in_batches(title: str, some: Sequence[jobs.Image]) -> Iterable[Sequence[jobs.Image]]:
        bar = bars.add_task(title, total=len(some), visible=bool(some))
        for start in range(0, len(some), BATCH):
            yield (batch := some[start : start + BATCH])
            bars.advance(bar, len(batch))

    for batch in in_batches("Adapting", images[: labeller.begin(images)] if images else []):
        labeller.learn(batch)
    answers: dict[str, Answer | ServiceError] = {}
    for batch in in_batches("Labelling", images):
        answers |= zip((image.id for image in batch), labeller.answer(batch), strict=True)

    def outcome(image: Loaded) -> Outcome:
        if isinstance(image, ServiceError):
            return image
        answer = answers[image.id]
        return answer if isinstance(answer, ServiceError) else (image.id, answer)

    return {path: outcome(image) for path, image in loaded.items()}
