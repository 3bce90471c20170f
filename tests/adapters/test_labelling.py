"""Suggestions and the report's statistics, on made-up streams whose truth is known."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from clipshift.adapters.core.features import Images
from clipshift.adapters.labelling import proof, rechecking
from clipshift.adapters.labelling.directions import directions
from clipshift.adapters.labelling.teaching import most_telling


def clusters(count, classes, seed, spread=0.15):
    """Their images, truth and centres. Every third image lacks the companion's view."""
    torch.manual_seed(seed)
    truth, centres = torch.arange(count) % classes, F.normalize(torch.randn(classes, 64))
    model, companion = F.normalize(centres[truth] + spread * torch.randn(2, count, 64), dim=2)
    companion[::3] = 0
    images = Images.of(list(map(str, range(count))), {"model": model, "companion": companion})
    return images, truth, centres


@given(st.integers(0, 99), st.integers(3, 8))
def test_teaching_asks_once_for_each_cluster_that_has_no_label(seed, classes):
    images, truth, _ = clusters(30 * classes, classes, seed, spread=0.05)
    space, eligible = directions(images), torch.rand(len(truth)) < 0.7
    rows = most_telling(space, torch.full((len(truth),), 0.5), eligible, space[[1, 2]], classes - 2)
    assert sorted(truth[rows].tolist()) == [0, *range(3, classes)] and eligible[rows].all()


@given(st.integers(1, 6), st.integers(1, 9))
def test_teaching_never_repeats_an_image_however_alike_they_are(size, count):
    space = directions(Images.of(list(map(str, range(size))), {"model": torch.ones(size, 4)}))
    rows = most_telling(
        space, torch.ones(size), torch.ones(size, dtype=torch.bool), space[:0], count
    )
    assert len(set(rows)) == len(rows) == min(size, count)


@pytest.mark.parametrize("names", ["telling", "meaningless"])
@pytest.mark.parametrize("seed", range(3))
def test_wrong_labels_come_first(seed, names, monkeypatch):
    monkeypatch.setattr(rechecking, "BLOCK", 64)
    images, truth, centres = clusters(200, 5, seed)
    words = centres[:4] if names == "telling" else F.normalize(torch.randn(4, 64))  # and background
    wrong = torch.randperm(200)[:20]
    labels = truth.index_put((wrong,), (truth[wrong] + 1) % 5)
    model = images.features["model"].float()
    opinion = rechecking.second_opinion(directions(images), labels, model, words, 2)
    assert torch.isin(opinion.support.argsort()[:20], wrong).sum() >= 19
    assert (opinion.columns[wrong, 0] == truth[wrong]).sum() >= 19


@pytest.mark.parametrize("size", [1, 10, 59, 300])
def test_an_interval_holds_any_true_accuracy_95_times_in_100(size):
    _, low, high = np.array([proof.share(hits, size) for hits in range(size + 1)]).T
    accuracy = np.linspace(0, 1, 501)[:, None]
    holds = (low <= accuracy) & (accuracy <= high)
    assert (binom.pmf(np.arange(size + 1), size, accuracy) * holds).sum(1).min() >= 0.95 - 1e-9


@pytest.mark.parametrize("size", [100, 1000])
@pytest.mark.parametrize(("slips", "slope"), [(0.051, 0), (0, 0.2), (0.03, 0.1)])
def test_a_threshold_keeps_its_promise_on_fresh_images(size, slips, slope):
    """An answer with a score s is wrong with the chance slips + slope * (1 - s)."""
    torch.manual_seed(0)
    broken = made = 0
    for scores in torch.rand(400, size):
        curve = proof.curve(scores, torch.rand(size) > slips + slope * (1 - scores))
        if (place := proof.most_lenient(curve, 0.95)) is not None:
            made += 1
            broken += slips + slope * (1 - curve.thresholds[place]) / 2 > 0.05
    assert broken <= binom.ppf(0.99, 400, proof.RISK)
    assert made > 200 or size == 100 or slips


def test_equal_scores_are_accepted_together_or_not_at_all():
    scores, right = torch.ones(100), torch.arange(100) < 80
    assert proof.most_lenient(proof.curve(scores, right), 0.95) is None
    assert proof.most_lenient(proof.curve(scores[:59], right[:59]), 0.95) == 0
    assert proof.most_lenient(proof.curve(scores[:58], right[:58]), 0.95) is None
