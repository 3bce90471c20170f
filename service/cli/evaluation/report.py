"""A comparison as a table, as JSON, as predictions and as a plot."""

import json
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from clipshift.service.cli.common import stdout
from clipshift.service.cli.evaluation.comparison import BASELINE, Comparison
from clipshift.service.cli.files import write_table

CONFIDENCE_BINS = 15


def calibration_error(scores: list[float], hits: list[bool]) -> float:
    """The mean gap between score and accuracy, over equal-width bins of score."""
    bins = np.minimum((np.array(scores) * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    return float(np.abs(np.bincount(bins, np.array(scores) - hits)).sum() / len(hits))


def figures(result: Comparison, method: str) -> dict[str, float]:
    """In percent, but for `seconds`."""
    run, hits, baseline = result.runs[method], result.hits(method), result.hits(BASELINE)
    late = slice(len(hits) * 3 // 4, None)
    shares = {
        "accuracy": fmean(hits),
        "gain": fmean(hits) - fmean(baseline),
        "last_quarter_gain": fmean(hits[late]) - fmean(baseline[late]),
        "calibration_error": calibration_error([a["score"] for a in run.answers], hits),
    }
    if result.offline:  # nothing is learned while the images are scored
        del shares["last_quarter_gain"]
    if "answered_by" in run.answers[0]:
        shares["deferred"] = fmean(answer["answered_by"] == "model" for answer in run.answers)
    if run.seen_unseen:
        shares |= asdict(run.seen_unseen)
    return {k: round(100 * v, 2) for k, v in shares.items()} | {"seconds": round(run.seconds, 1)}


def show(result: Comparison, protocol: dict[str, Any], as_json: bool) -> None:
    methods = {method: figures(result, method) for method in result.runs}
    if as_json:
        data = {"images": len(result.stream), "skipped": result.skipped, "classes": result.classes}
        print(json.dumps({"model": result.model, **data, **protocol, "methods": methods}, indent=2))
        return
    stdout.print(f"{result.model}: {len(result.stream):,} images, {result.classes} classes")
    table = Table("Method", box=box.SIMPLE_HEAD)
    columns = dict.fromkeys(name for row in methods.values() for name in row)
    for name in columns:
        title = "AUC" if name == "auc" else name.replace("_", " ").capitalize()
        table.add_column(title, justify="right")
    for method, row in methods.items():
        cells = {name: f"{v:+.1f}" if "gain" in name else f"{v:.1f}" for name, v in row.items()}
        table.add_row(method, *map(cells.get, columns))
    stdout.print(table)


def write_predictions(result: Comparison, path: Path) -> None:
    rows = (
        (sample.name, answer["label"], answer["score"], sample.label, method)
        for method, run in result.runs.items()
        for sample, answer in zip(result.stream, run.answers, strict=True)
    )
    write_table(path, ("path", "label", "score", "true_label", "method"), rows)


def draw(result: Comparison, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and seldom needed

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes, window = figure.subplots(), max(1, len(result.stream) // 8)
    for method in result.runs:
        hits = result.hits(method)
        accuracy = 100 * np.convolve(hits, np.ones(window) / window, mode="valid")
        label = f"{method} ({fmean(hits):.1%} overall)"
        colour = "grey" if method == BASELINE else None
        axes.plot(range(window, len(hits) + 1), accuracy, label=label, color=colour)
    axes.set(xlabel="Images seen", ylabel=f"Accuracy on the last {window} (%)")
    axes.set_title(f"{result.model}, {result.classes} classes", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=130)
