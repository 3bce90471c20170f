"""What `clipshift classify` says at its end."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from clipshift import Task
from clipshift.service.cli import report_page
from clipshift.service.cli.labelling import Row
from clipshift.service.cli.sorting import NO_CLASS

POOR_FIT = 0.5  # below it, an image is more likely foreign than not
# The steps that the advice asks for, as this command takes them.
_HOW = {
    "label_suggestions": "Put them in a folder for each class, and add --examples.",
    "measure_accuracy": "Give it with --examples and --holdout 0.3.",
}


def on_answers(rows: Sequence[Row]) -> Iterator[str]:
    counts = Counter(row["label"] or NO_CLASS for row in rows).most_common()
    mix = ", ".join(f"{label} {count:,}" for label, count in counts[:10])
    yield f"{mix}{', ...' if len(counts) > 10 else ''}"
    if "fit" in rows[0]:
        fitted = [row for row in rows if row["fit"] is not None]  # a cascade defers misfits
        poor = sum(row["label"] is None or row["fit"] < POOR_FIT for row in fitted)
        hint = f" They have a `fit` under {POOR_FIT} or no label. Is a class missing?"
        yield f"{poor:,} of {len(rows):,} images fit no class well.{hint if poor else ''}"
    if "answered_by" in rows[0]:
        alone = sum(row["answered_by"] == "companion" for row in rows)
        yield f"The companion answered {alone:,} of them alone."


def on_task(task: Task, rows: Sequence[Row]) -> Iterator[str]:
    status = task.status()
    if withheld := status["withheld"]:
        yield f"The last update was withheld. {withheld['message']}"
    if needed := status["waiting_for"]:
        yield f"These are zero-shot answers, since the method needs {needed}."
    if status["holdout"]:
        yield from report_page.headlines(task.report())
    for advice in status["advice"]:
        yield f"Note: {advice['message']} {_HOW.get(advice['code'], '')}".rstrip()
        if advice["code"] == "label_suggestions":
            yield from _suggested(task, {row["image_id"]: row["path"] for row in rows})


def _suggested(task: Task, paths: Mapping[str, str]) -> Iterator[str]:
    if known := [paths[s.image_id] for s in task.suggestions() if s.image_id in paths]:
        yield f"Suggested: {', '.join(known)}"
