"""Gives a task the labelled images of a folder or a table, and holds some of them out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.progress import Progress

from clipshift import Task
from clipshift.adapters.labelling.lottery import ticket
from clipshift.service import limits
from clipshift.service.cli.common import InputError, stderr
from clipshift.service.cli.evaluation.dataset import Sample, with_class_ids
from clipshift.service.cli.files import as_text
from clipshift.service.cli.labelling import BATCH, Folder
from clipshift.service.cli.sorting import folder_names
from clipshift.service.spec import TaskSpec

Labels = dict[str, str | None]  # class ids by image id


@dataclass(frozen=True)
class Taught:
    examples: int
    holdout: int
    skipped: int

    def __str__(self) -> str:
        return (
            f"{self.examples:,} to learn from, {self.holdout:,} held out, {self.skipped:,} skipped"
        )


def teach(task: Task, samples: Sequence[Sample], share: float, bars: Progress) -> Taught:
    """Everything is checked before the first image is sent."""
    class_ids = _class_ids(samples, task.status()["classes"])
    folder = Folder.read([sample.path for sample in samples], bars)
    labels, skipped = _by_image(samples, class_ids, folder)
    earlier = task.examples()
    roles = {example.image_id: example.holdout for example in earlier}
    limits.check_labels(len(labels.keys() | roles))
    # What has been learned from can prove nothing, so no image changes sides.
    if share and (known := sum(roles.get(image_id) is False for image_id in labels)):
        stderr.print(f"{known:,} of the images are examples already, so none of those is held out.")
    drawn = _drawn(labels, share)

    bar, added = bars.add_task("Adding examples", total=len(labels)), {False: 0, True: 0}
    for holdout in (True, False):  # in this order, so that an interruption leaves enough held out
        image_ids = [i for i in folder.images if roles.get(i, i in drawn) == holdout]
        for start in range(0, len(image_ids), BATCH):
            batch = image_ids[start : start + BATCH]
            paths = [folder.images[image_id] for image_id in batch]
            sent = task.add_examples(paths, [labels[i] for i in batch], holdout=holdout)
            for path, example in zip(paths, sent, strict=True):
                added[holdout] += not example.error
                if example.error:
                    skipped.append(f"{path}: {example.error.message}")
            bars.advance(bar, len(batch))
    if changed := sum(labels.get(e.image_id, e.label) != e.label for e in earlier):
        stderr.print(f"{changed:,} of the images had another label, which has been replaced.")
    for line in skipped:
        stderr.print(f"Skipped {as_text(line)}", soft_wrap=True)
    return Taught(added[False], added[True], len(skipped))


def _class_ids(samples: Sequence[Sample], classes: Sequence[Any]) -> dict[str, str | None]:
    """For each word that the samples use: an id, a name, or a folder that --copy-to would make."""
    spec = TaskSpec.model_validate({"classes": classes})
    copied = {name: label for label, name in folder_names(spec.labels).items()}
    copied |= {label: label for label in spec.labels}
    others = list({s.label: s for s in reversed(samples) if s.label not in copied}.values())
    matched = zip(others, with_class_ids(others, spec), strict=True)
    return copied | {sample.label: match.label for sample, match in matched}


def _by_image(
    samples: Sequence[Sample], class_ids: Mapping[str, str | None], folder: Folder
) -> tuple[Labels, list[str]]:
    """The labels, and a line about each file that is no image."""
    first: dict[str, Sample] = {}
    skipped = []
    for sample in samples:
        if not isinstance(found := folder.found[sample.path], str):
            skipped.append(f"{sample.name}: {found.message}")
        elif class_ids[(twin := first.setdefault(found, sample)).label] != class_ids[sample.label]:
            raise InputError(
                f"{twin.name} and {sample.name} are the same image, with the labels "
                f"{twin.label!r} and {sample.label!r}. Remove one."
            )
    if not first:
        raise InputError(
            f"None of the labelled files is a readable image. {skipped[0]} "
            f"It was looked for at {as_text(str(samples[0].path))}."
        )
    return {image_id: class_ids[sample.label] for image_id, sample in first.items()}, skipped


def _drawn(labels: Labels, share: float) -> set[str]:
    """That share of each class, chosen by the images' contents alone."""
    by_class: dict[str | None, list[str]] = defaultdict(list)
    for image_id in sorted(labels, key=ticket):
        by_class[labels[image_id]].append(image_id)
    return {i for ids in by_class.values() for i in ids[: round(share * len(ids))]}
