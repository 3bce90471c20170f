"""The simulator and the training loop, on made-up sets."""

import random
from dataclasses import replace
from itertools import islice

import pytest
import torch
import torch.nn.functional as F

from clipshift.adapters.methods.auto.network import Refiner
from training import fit, simulator
from training.data import Pool
from training.oga import oga
from training.replay import Subject
from training.restrain import STOPS, fit_restraint, interpolate, trials


def made_up(name: str, classes: int) -> Pool:
    truth = torch.arange(classes).repeat(360 // classes)
    looks, shapes = torch.randn(classes, 48), torch.randn(classes, 24)

    def words(directions):
        return 30 * F.normalize(directions + torch.randn_like(directions), dim=-1)

    return Pool(
        name=name,
        model="ViT-B-32",
        names=list(map(str, range(classes))),
        images=F.normalize(3 + looks[truth] + 2 * torch.randn(len(truth), 48)),
        companion=F.normalize(shapes[truth] + torch.randn(len(truth), 24)),
        truth=truth,
        wordings=words(looks.expand(2, -1, -1)),
        codes=words(torch.zeros(40, 48)),
        catch_alls=words(torch.zeros(2, 48)),
        anything=words(torch.zeros(4, 48)),
    )


@pytest.fixture
def pools():
    random.seed(0)
    torch.manual_seed(0)
    return [made_up("few", 3), made_up("many", 12)]


def test_scenes_ask_only_about_the_tasks_classes(pools):
    scenes = [simulator.draw_scene(pools[1], pools[:1]) for _ in range(100)]
    for scene in scenes:
        assert scene.truth[scene.size :].min() >= 0
        assert float(scene.weights.sum()) == pytest.approx(1)
        assert len(simulator.draw_names(scene)[0]) == len(scene.task.parts)
    assert any((scene.truth == simulator.FOREIGN).any() for scene in scenes)
    assert any(len(scene.truth[: scene.size].unique()) == 1 for scene in scenes)


def test_a_refiner_learns_from_every_group_but_its_own(pools):
    refiners = {"ours": Refiner(), "other": Refiner()}
    before = [torch.cat([p.flatten() for p in r.parameters()]) for r in refiners.values()]
    fit.train(refiners, fit.supply(pools, {"few": "ours", "many": "ours"}), 12)
    after = [torch.cat([p.flatten() for p in r.parameters()]) for r in refiners.values()]
    assert torch.equal(before[0], after[0])
    assert after[1].isfinite().all() and not torch.equal(before[1], after[1])


def test_a_replay_answers_each_batch_before_learning_from_it(pools):
    subject = Subject(pools[1], Refiner().requires_grad_(False))
    rows = subject.arranged("shuffled", 0)
    short, long = subject.run(rows[:70]), subject.run(rows[:128])
    assert torch.equal(long.logits[:32], long.plain[:32])
    assert torch.allclose(short.logits, long.logits[:70], atol=1e-4)


def test_a_table_is_interpolated_between_its_stops():
    torch.manual_seed(0)
    slopes, dials = torch.randn(len(STOPS)), torch.rand(9, len(STOPS))
    plane = torch.cartesian_prod(*(torch.linspace(0, 1, count) for count in STOPS)) @ slopes
    tables = plane.view(STOPS).expand(9, *STOPS)
    assert torch.allclose(interpolate(tables, dials), dials @ slopes, atol=1e-5)


@pytest.mark.parametrize(("gain", "bold"), [(0.1, True), (-0.1, False)])
def test_the_restraint_allows_what_pays_and_no_more(pools, gain, bold):
    refiners = {pool.name: Refiner().requires_grad_(False) for pool in pools}
    gains = (gain * torch.linspace(0, 1, STOPS[-1])).expand(STOPS)  # in step with the allowance
    made = [replace(trial, gains=gains) for trial in islice(trials(pools, refiners), 8)]
    dials, _ = fit_restraint(made)(made[0].panel.signs[None], made[0].panel.taught[None])
    assert (dials[0, -1] > 0.8) if bold else (dials[0, -1] < 0.2)


def test_the_comparator_gains_and_cannot_see_ahead(pools):
    pool, rows = pools[1], torch.randperm(360)
    images, text, truth = pool.images[rows], pool.wordings[0], pool.truth[rows]
    logits = oga(images, text)
    assert (logits.argmax(1) == truth).sum() > ((images @ text.T).argmax(1) == truth).sum()
    assert torch.allclose(oga(images[:64], text), logits[:64], atol=1e-3)
