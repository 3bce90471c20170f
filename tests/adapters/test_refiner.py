"""The shipped refiner, on a made-up world where the text is biased and the clusters are clean."""

from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.core.labels import BACKGROUND, UNLABELLED
from clipshift.adapters.methods.auto import buffer, text
from clipshift.adapters.methods.auto.blending import Blends
from clipshift.adapters.methods.auto.cells import AllClasses, Ballots, Shortlists
from clipshift.adapters.methods.auto.head import Head, Refined
from clipshift.adapters.methods.auto.network import shipped_refiner
from clipshift.adapters.methods.auto.packing import pack, unpack
from clipshift.adapters.methods.auto.panel import REFINER, shares_of
from clipshift.adapters.methods.auto.refinement import refine

WIDTH = 160


@dataclass
class World:
    text: Tensor  # [C, d]
    generic: Tensor  # [1, d]
    looks: Tensor  # [C + 1, d] each class's mean image, and last that of a foreign thing

    def images(self, labels: Tensor) -> Tensor:
        return F.normalize(self.looks[labels] + 0.03 * torch.randn(len(labels), WIDTH))

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        labels = torch.randint(len(self.text), (count,))
        return self.images(labels), labels

    def refine(self, images: Tensor, labels: Tensor | None = None, **more):
        labels = torch.full((len(images),), UNLABELLED) if labels is None else labels
        refiner = shipped_refiner(images.device)
        return refine(refiner, [images], labels, self.text, self.generic, **more)

    def scorer(self, images: Tensor, labels: Tensor | None = None) -> Refined:
        head, memory, rows, _ = self.refine(images, labels)
        head = unpack(Head, "head", pack(head, "head"))
        return Refined(shipped_refiner(images.device), head, memory, {"m": images[rows]}, ["m"])

    def accuracy(self, scorer: Refined | None, labels: Tensor, named: Tensor | None = None):
        """Of zero-shot, if there is no scorer."""
        images = self.images(labels)
        logits = scorer({"m": images}).logits if scorer else images @ self.text.T
        return float((logits.argmax(1) == (labels if named is None else named)).float().mean())


def make_world(classes: int) -> World:
    torch.manual_seed(0)
    axes = torch.linalg.qr(torch.randn(WIDTH, WIDTH)).Q
    shared, meanings, habits = axes[0], axes[1 : classes + 2], axes[-classes - 1 :]
    bias = 0.012 * torch.linspace(-1, 1, classes + 1)[:, None] * shared
    words = 100 * (0.2 * shared + 0.5 * meanings + bias)
    looks = shared + 0.07 * meanings + 0.3 * habits
    looks[-1] += 0.3 * meanings[-1]
    return World(words[:-1], words[-1:] - 2 * shared, looks)


@pytest.fixture
def world():
    return make_world(12)


EVERY_CLASS = torch.arange(12).repeat(40)


@pytest.mark.parametrize("classes", [2, 12, 60])
def test_a_varied_stream_beats_zero_shot(classes):
    world = make_world(classes)
    scorer, labels = world.scorer(world.sample(900)[0]), world.sample(500)[1]
    assert 1 - world.accuracy(scorer, labels) < (1 - world.accuracy(None, labels)) / 2


@pytest.mark.parametrize("classes", [1, 2, 12])
@pytest.mark.parametrize("count", [1, 2, 20])
@pytest.mark.parametrize("label", [UNLABELLED, BACKGROUND, 0])
@pytest.mark.parametrize("alike", [False, True])
def test_the_smallest_tasks_stay_finite(classes, count, label, alike):
    world = make_world(classes)
    images = world.sample(1)[0].repeat(count, 1) if alike else world.sample(count)[0]
    scorer = world.scorer(images, torch.full((count,), label))
    scores = scorer({"m": torch.cat([images, world.sample(3)[0]])})
    for tensor in (*pack(scorer.head, "head").values(), scores.logits, scores.fit):
        assert tensor.isfinite().all()


def test_an_answer_ignores_its_batch_mates(world):
    scorer, (images, _) = world.scorer(world.sample(300)[0]), world.sample(8)
    alone = torch.cat([scorer({"m": image[None]}).logits for image in images])
    assert torch.allclose(scorer({"m": images}).logits, alone, atol=1e-3)


def test_the_order_of_the_classes_is_of_no_account(world):
    images, order = world.sample(300)[0], torch.randperm(12)
    logits = world.scorer(images)({"m": images}).logits
    reordered = World(world.text[order], world.generic, world.looks).scorer(images)
    assert torch.allclose(reordered({"m": images}).logits, logits[:, order], atol=0.02)


def test_the_scorer_exports_for_any_batch_size(world):
    images, labels = world.sample(100)
    labels[20:], labels[0] = UNLABELLED, BACKGROUND
    scorer, batch = world.scorer(images, labels), {0: torch.export.Dim("batch")}
    exported = torch.export.export(scorer, ({"m": images[:4]},), dynamic_shapes=[{"m": batch}])
    assert torch.allclose(exported.module()({"m": images})[0], scorer({"m": images}).logits)


def test_foreign_images_fit_badly_and_do_no_harm(world):
    images = torch.cat([world.sample(420)[0], world.images(torch.full((180,), -1))])
    scorer = world.scorer(images[torch.randperm(600)])
    fit = scorer({"m": images}).fit
    assert fit[420:].max() < 0.5 < fit[:420].min()
    assert world.accuracy(scorer, EVERY_CLASS) > 0.9


def test_a_still_scene_counts_for_less_than_one_class(world):
    images = world.sample(400)[0]
    frames = F.normalize(images[0] + 0.005 * torch.randn(900, WIDTH))
    rows = world.refine(torch.cat([images, frames])).rows
    assert (rows >= 400).sum() < 400 / 12 and (rows < 400).sum() >= 399


def test_labels_spread_to_similar_images(world):
    renamed = torch.arange(12).roll(1)  # against the text, so only the labels can teach it
    shown = torch.arange(12).repeat(4)
    images = torch.cat([world.images(shown), world.sample(300)[0]])
    scorer = world.scorer(images, torch.cat([renamed[shown], torch.full((300,), UNLABELLED)]))
    assert world.accuracy(scorer, EVERY_CLASS, renamed[EVERY_CLASS]) > 0.9


def test_a_wrong_label_does_not_spread(world):
    images, labels = world.sample(200)
    labels[:20] = (labels[:20] + 1) % 12
    assert world.accuracy(world.scorer(images, labels), EVERY_CLASS) > 0.95


def test_a_background_example_claims_its_like_and_no_more(world):
    belt = world.images(torch.full((21,), -1))
    images, labels = torch.cat([belt, world.sample(200)[0]]), torch.full((221,), UNLABELLED)
    labels[0] = BACKGROUND
    assert sorted(world.refine(images, labels).rows.tolist()) == [0, *range(21, 221)]
    scorer = world.scorer(images, labels)
    assert scorer({"m": belt}).rejected.all()
    assert not scorer({"m": world.sample(200)[0]}).rejected.any()


def test_a_large_buffer_is_remembered_by_a_bounded_set_of_anchors(world, monkeypatch):
    monkeypatch.setattr(buffer, "ANCHORS", 200)
    scorer = world.scorer(world.sample(3000)[0])
    assert len(scorer.anchors) == 200
    assert world.accuracy(scorer, EVERY_CLASS) > 0.9


def test_teachers_move_the_text_for_images_that_they_never_saw(world):
    images, truth = world.sample(300)
    taught = text.corrected(world.text, images, F.one_hot((truth + 1) % 12).float())
    pupil = World(taught, world.generic, world.looks)
    assert pupil.accuracy(None, EVERY_CLASS, (EVERY_CLASS + 1) % 12) > 0.9


@pytest.mark.parametrize("allowance", [0.0, 0.1, 0.2])
def test_no_class_loses_more_of_the_stream_than_the_allowance(allowance):
    world = make_world(3)
    panel = world.refine(world.sample(600)[0]).panel
    panel.voices[..., REFINER] = panel.plain + 8 * (panel.cells.classes == 0)  # it claims them all
    weights, offsets = Blends.of(panel, torch.tensor([[0, 0, 0, allowance**0.5], [0, 0, 0, 1]]))
    logits = (panel.voices @ weights.T).permute(2, 0, 1) + offsets[:, panel.cells.classes]
    losses = shares_of(panel.plain[None], panel.cells) - shares_of(logits, panel.cells)
    assert losses[0].max() == pytest.approx(allowance, abs=0.02)
    assert losses[1].max() > 0.3 and not offsets[1].any()


def test_refinement_pauses_often(world):
    pauses = []
    world.refine(world.sample(2000)[0], pause=lambda: pauses.append(None))
    assert len(pauses) > 25


def test_shortlists_give_what_all_classes_would_at_their_cells():
    torch.manual_seed(0)
    classes = torch.rand(30, 20).topk(4).indices.sort(1).values
    cells, every = Shortlists(classes, 20), AllClasses(20)
    rows, weights, shares = torch.randn(30, 7), torch.randn(20, 7), torch.rand(30, 4)
    dense = torch.zeros(30, 20).scatter(1, classes, shares)
    assert torch.allclose(cells.pool(shares, rows), dense.T @ rows, atol=1e-5)

    weights.requires_grad_()
    ours, theirs = cells.dot(rows, weights), every.dot(rows, weights).gather(1, classes)
    assert torch.allclose(ours, theirs, atol=1e-5)
    gradients = [torch.autograd.grad(products, weights, shares)[0] for products in (ours, theirs)]
    assert torch.allclose(*gradients, atol=1e-5)

    ballots, voters = Ballots(shares, classes), torch.randint(30, (30, 5))
    expected = every.poll(ballots, voters).gather(2, classes[:, None].expand(-1, 5, -1))
    assert torch.equal(cells.poll(ballots, voters), expected)


@pytest.mark.cuda
def test_a_gpu_gives_the_same_answers(world):
    images, labels = world.sample(300)
    labels[16:], labels[0] = UNLABELLED, BACKGROUND
    on_gpu = World(world.text.cuda(), world.generic.cuda(), world.looks)
    expected = world.scorer(images, labels)({"m": images}).verdicts
    verdicts = on_gpu.scorer(images.cuda(), labels.cuda())({"m": images.cuda()}).verdicts
    assert (verdicts.cpu() == expected).float().mean() > 0.98
