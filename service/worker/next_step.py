"""The one piece of advice that leads from class names to a measured accuracy."""

from clipshift.adapters.core.review import Review
from clipshift.adapters.core.version import Version
from clipshift.adapters.wording import some_of
from clipshift.service.worker.report import ENOUGH

FIRST_LABELS, PER_CLASS, MOST_LABELS = 12, 2, 200  # what to ask for before measuring
GOOD_ACCURACY = 0.9


def next_step(version: Version, review: Review) -> dict[str, str]:
    """A message by its code, or nothing once the task is measured and good."""
    method, holdout = version.method, review.holdout
    teachable = method.learns_from_stream or method.needs_examples
    if holdout and holdout.images >= ENOUGH:
        if not teachable or holdout.accuracy >= GOOD_ACCURACY:
            return {}
        return {
            "teach_more": f"The task gets {holdout.accuracy:.0%} of its holdout right. To raise "
            "that, label more suggested images, and recheck the labels that look wrong."
        }
    if holdout:
        return {
            "measure_more": f"The holdout is too small to tell the accuracy. Label at least "
            f"{ENOUGH - holdout.images} more from a fair sample."
        }
    return (_teaching(version, review) if teachable else {}) or {
        "measure_accuracy": f"To learn how accurate the task is, label a fair sample of {ENOUGH} "
        "images or more as a holdout. It is never learned from."
    }


def _teaching(version: Version, review: Review) -> dict[str, str]:
    class_ids = version.vocabulary.ids
    wanted = min(max(FIRST_LABELS, PER_CLASS * len(class_ids)), MOST_LABELS)
    if review.examples < wanted:
        if version.method.learns_from_stream and not sum(review.per_class):
            return {
                "send_images": "Send some images. The task answers at once, learns from them, and "
                "suggests which to label."
            }
        more = f"{wanted - review.examples}{' more' if review.examples else ''}"
        return {
            "label_suggestions": f"Label {more} of the images that the task suggests, a few at a "
            "time. Nothing improves it faster."
        }
    taught = set(version.state.obeyed.values())
    untaught = [label for label in class_ids if label not in taught]
    # It stops asking in the end, since a class may never occur.
    if taught and untaught and review.examples < 2 * wanted:
        return {
            "classes_without_examples": f"There is no example yet of {some_of(untaught)}. "
            "If such images occur, label one or two."
        }
    return {}
