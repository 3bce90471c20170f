"""A report in words, and as a page that needs no other file and runs no script."""

from collections import Counter
from datetime import UTC, datetime
from importlib.resources import files
from typing import TYPE_CHECKING

import jinja2

from clipshift.service.results import Acceptance, Report, Share

if TYPE_CHECKING:
    from clipshift.service.api.schema import TaskReply

OPENING = "<!doctype html>\n<!-- clipshift report -->"
LARGEST_MATRIX = 24  # classes


def headlines(report: Report) -> list[str]:
    accuracy, zero_shot = report["accuracy"], report["zero_shot_accuracy"]
    if not (accuracy and zero_shot):
        return []
    return [
        f"Accuracy on {report['images']:,} held-out images: {_with_interval(accuracy)}. "
        f"Zero-shot: {_with_interval(zero_shot)}.",
        *(_promise(row, report["images"]) for row in report["acceptance"]),
    ]


def render(report: Report, task: TaskReply) -> str:
    pages = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    pages.filters |= {"percent": _percent, "promise": _promise}
    template = pages.from_string((files(__package__) / "report.html.jinja").read_text("utf-8"))
    return OPENING + template.render(
        report=report,
        task=task,
        today=datetime.now(UTC).date(),
        matrix=_most_confused(report),
        counts={(row["label"], row["answer"]): row["images"] for row in report["confusions"]},
    )


def _percent(share: float) -> str:
    return f"{share:.1%}"


def _with_interval(share: Share) -> str:
    low, high = _percent(share["low"]), _percent(share["high"])
    return f"{_percent(share['value'])} (95% interval {low} to {high})"


def _promise(row: Acceptance, images: int) -> str:
    precision = f"{row['precision']:.0%} precision"
    if row["share"] is not None:
        return (
            f"For {precision}, accept scores from {row['threshold']}: "
            f"{_percent(row['share'])} of the images."
        )
    if images < row["images_needed"]:
        return f"To prove {precision}, the holdout needs at least {row['images_needed']} images."
    return f"No threshold is proven to give {precision}."


def _most_confused(report: Report) -> list[str | None]:
    """The classes for the matrix, in the task's order."""
    mistakes = Counter({row["label"]: 0 for row in report["classes"]})
    for row in report["confusions"]:
        if row["label"] != row["answer"]:
            mistakes.update(dict.fromkeys((row["label"], row["answer"]), row["images"]))
    shown = dict(mistakes.most_common(LARGEST_MATRIX))
    return [label for label in mistakes if label in shown]
