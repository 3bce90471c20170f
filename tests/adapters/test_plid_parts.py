import random
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from clipshift.adapters.methods.plid.augmix import augmix
from clipshift.adapters.methods.plid.blocks import enhance, new_attention
from clipshift.adapters.methods.plid.descriptions import variances
from clipshift.adapters.methods.plid.pairs import Pairs
from clipshift.adapters.methods.plid.rehearsal import best_bias, hold_back
from clipshift.adapters.metrics import seen_unseen
from clipshift.adapters.prompts.recipe import seeded
from tests.support.photos import photo


def pairs_of(*names):
    pairs = [tuple(name.split()) for name in names]
    return Pairs.of(SimpleNamespace(pairs=pairs, backbone=SimpleNamespace(device="cpu")))


def unit(*shape, seed):
    return F.normalize(torch.randn(shape, generator=seeded(seed)), dim=-1)


def test_the_metric_on_a_worked_example():
    logits = torch.tensor([[5, 1, 2], [1, 4, 3.5], [3, 2, 0], [2, 1, 3], [4, 0, 3], [6, 1, 2]])
    found = seen_unseen(logits, torch.tensor([0, 1, 1, 2, 2, 2]), torch.tensor([True, True, False]))
    figures = found.seen, found.unseen, found.harmonic_mean, found.auc
    assert figures == pytest.approx((2 / 3, 1, 1 / 3, 2 / 9))


def test_the_metric_when_no_unseen_image_is_ever_right():
    logits = torch.tensor([[1.0, 0, 0], [0, 0, 1]])
    found = seen_unseen(logits, torch.tensor([0, 1]), torch.tensor([True, False, False]))
    assert (found.unseen, found.harmonic_mean, found.auc) == (0, 0, 0)


def test_the_margin_equals_its_definition():
    images, classes, descriptions = unit(5, 16, seed=0), unit(3, 16, seed=1), unit(3, 4, 16, seed=2)
    labels = torch.tensor([0, 2, 1, 1, 0])
    points = F.normalize(classes[:, None] + descriptions, dim=-1)
    spread = points - points.mean(1, keepdim=True)
    expected = [
        [(image**2 * (rival - spread[label]) ** 2).sum() / 5 for rival in spread]
        for image, label in zip(images, labels, strict=True)
    ]
    found = variances(images, classes, descriptions, labels)
    torch.testing.assert_close(found, torch.tensor(expected))


def test_enhancement_starts_as_no_change_and_then_reads_each_vectors_own_set():
    x, support = unit(2, 256, seed=0), unit(2, 3, 256, seed=1)
    tensors = new_attention("a", x)
    assert torch.equal(enhance(tensors, "a", x, support, None), x)

    tensors["a.out"] = unit(*tensors["a.out"].shape, seed=2)
    other = torch.stack([support[0], unit(3, 256, seed=3)])
    first, second = (enhance(tensors, "a", x, s, None) for s in (support, other))
    assert torch.allclose(first[0], second[0]) and not torch.allclose(first[1], second[1])


def test_only_pairs_less_feasible_than_all_known_ones_are_ruled_out():
    seen = ["ripe apple", "ripe pear", "sliced apple", "rusty car", "rusty van", "dented car"]
    pairs = pairs_of(*seen, "sliced pear", "rusty apple", "golden pear")
    of_fruit = [name in ("ripe", "sliced", "apple", "pear") for name in pairs.primitives]
    meanings = F.one_hot(torch.tensor(of_fruit).long()).float()
    # Nothing is known about "golden", so it gets the benefit of the doubt.
    ruled_out = pairs.infeasible(meanings, torch.arange(9) < 6)
    assert ruled_out.tolist() == [False] * 7 + [True, False]


def test_a_rehearsal_hides_whole_pairs_but_no_primitive():
    pairs = pairs_of(*(f"{state} {thing}" for state in "abc" for thing in "xyz"))
    labels = torch.arange(9).repeat(4)
    held = hold_back(pairs, labels)
    assert sorted(torch.bincount(labels[held]).tolist()) == [1] * 7 + [4] * 2
    assert pairs.membership(labels[~held].unique()).any(1).all()
    assert not hold_back(pairs, torch.arange(9)).any()  # one example each leaves none to spare


def test_the_bias_undoes_a_handicap_on_unseen_classes():
    logits = torch.tensor([[2.0, 0], [0, 2]]) - torch.tensor([0, 3])
    bias = best_bias(logits, torch.tensor([0, 1]), torch.tensor([True, False]))
    assert bias == pytest.approx(3, abs=1e-4)


def test_augmix_follows_its_seed():
    cat = photo("cat").resize((64, 64))
    views = [augmix(cat, random.Random(seed)).tobytes() for seed in [0, *range(20)]]
    assert views[0] == views[1] and len(set(views)) == 20
