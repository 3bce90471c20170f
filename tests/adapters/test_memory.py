"""The memory head, on a made-up world in which the text is biased and the clusters are clean."""

from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.core.labels import BACKGROUND, UNLABELLED
from clipshift.adapters.methods.auto import fitting, graph
from clipshift.adapters.methods.auto.head import Head
from clipshift.adapters.methods.auto.text import Text

WIDTH = 128


@dataclass
class World:
    text: Text
    looks: Tensor  # [C + 1, d] each class's mean image, and last that of a foreign thing

    def images(self, labels: Tensor) -> Tensor:
        return F.normalize(self.looks[labels] + 0.02 * torch.randn(len(labels), WIDTH))

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        labels = torch.randint(len(self.text.classes), (count,))
        return self.images(labels), labels

    def fit(self, images: Tensor, labels: Tensor | None = None) -> fitting.Fit:
        labels = torch.full((len(images),), UNLABELLED) if labels is None else labels
        return fitting.fit(images, labels, self.text)

    def classifier(self, fit: fitting.Fit):
        head = Head.load(fit.head(self.text.classes).tensors())
        return head.classifier(fit.images[fit.anchors], self.text.anything)


def make_world(classes: int) -> World:
    torch.manual_seed(0)
    axes = torch.linalg.qr(torch.randn(WIDTH, WIDTH)).Q
    shared, meanings, habits = axes[0], axes[1 : classes + 2], axes[-classes - 1 :]
    bias = 0.008 * torch.linspace(-1, 1, classes + 1)[:, None] * shared
    words = 100 * (0.2 * shared + 0.5 * meanings + bias)
    looks = shared + 0.045 * meanings + 0.3 * habits
    looks[-1] += 0.3 * meanings[-1]
    return World(Text(words[:-1], 100 * shared, words[-1:] - 2 * shared), looks)


@pytest.fixture
def world():
    return make_world(8)


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return float((logits.argmax(1) == labels).float().mean())


def test_a_varied_stream_beats_zero_shot(world):
    classify = world.classifier(world.fit(world.sample(600)[0]))
    images, labels = world.sample(500)
    zero_shot = accuracy(images @ world.text.classes.T, labels)
    assert accuracy(classify(images).logits, labels) > zero_shot + 0.15


@pytest.mark.parametrize("only", range(8))
def test_a_single_class_is_left_to_zero_shot(world, only):
    images = world.images(torch.full((500,), only))
    logits = world.classifier(world.fit(images[:300]))(images[300:]).logits
    assert torch.allclose(logits, images[300:] @ world.text.classes.T, atol=0.05)


def test_a_sorted_stream_is_trusted_less(world):
    images, labels = world.sample(600)
    assert 0 < world.fit(images[labels.argsort()]).trust < world.fit(images).trust / 2


@pytest.mark.parametrize("classes", [1, 2, 8])
@pytest.mark.parametrize("count", [1, 2, 11])
@pytest.mark.parametrize("label", [UNLABELLED, BACKGROUND, 0])
def test_the_smallest_tasks_stay_finite(classes, count, label):
    world = make_world(classes)
    fit = world.fit(world.sample(count)[0], torch.full((count,), label))
    scores = world.classifier(fit)(torch.cat([fit.images, world.sample(3)[0]]))
    for tensor in (*fit.head(world.text.classes).tensors().values(), scores.logits, scores.fit):
        assert tensor.isfinite().all()


def test_an_answer_ignores_its_batch_mates(world):
    classify, (images, _) = world.classifier(world.fit(world.sample(300)[0])), world.sample(8)
    alone = torch.cat([classify(image[None]).logits for image in images])
    assert torch.allclose(classify(images).logits, alone, atol=1e-3)


def test_foreign_images_fit_badly_and_weigh_nothing(world):
    images = torch.cat([world.sample(280)[0], world.images(torch.full((120,), -1))])
    fit = world.fit(images)
    scores = world.classifier(fit)(images).fit
    assert scores[280:].max() < 0.5 < scores[:280].min()
    assert fit.weights[280:].max() < 0.01 and fit.weights[:280].min() > 0.9


def test_a_still_scene_weighs_less_than_one_class(world):
    images = world.sample(400)[0]
    frames = F.normalize(images[0] + 0.005 * torch.randn(900, WIDTH))
    assert world.fit(torch.cat([images, frames])).weights[400:].sum() < 400 / 8


def test_a_label_has_the_last_word_on_its_image(world):
    images, truth = world.sample(300)
    labels = torch.full((300,), UNLABELLED)
    labels[0] = (truth[0] + 1) % 8
    assert world.classifier(world.fit(images, labels))(images[:1]).logits.argmax() == labels[0]


def test_labels_spread_to_similar_images(world):
    renamed = torch.arange(8).roll(1)  # against the text, so only the labels can teach it
    shown = torch.arange(8).repeat(4)
    images = torch.cat([world.images(shown), world.sample(300)[0]])
    labels = torch.cat([renamed[shown], torch.full((300,), UNLABELLED)])
    queries, truth = world.sample(200)
    logits = world.classifier(world.fit(images, labels))(queries).logits
    assert accuracy(logits, renamed[truth]) > 0.9


def test_a_background_example_claims_its_like_and_no_more(world):
    belt = world.images(torch.full((21,), -1))
    images, labels = torch.cat([belt[:1], world.sample(200)[0]]), torch.full((201,), UNLABELLED)
    labels[0] = BACKGROUND
    classify = world.classifier(world.fit(images, labels))
    assert classify(belt).rejected.all()
    assert not classify(world.sample(200)[0]).rejected.any()


def test_a_large_buffer_is_remembered_by_a_bounded_set_of_anchors(world, monkeypatch):
    monkeypatch.setattr(graph, "ANCHORS", 200)
    fit, (images, labels) = world.fit(world.sample(1500)[0]), world.sample(300)
    assert len(fit.anchors) == 200
    assert accuracy(world.classifier(fit)(images).logits, labels) > 0.9


def test_outside_advice_moves_the_labels(world):
    images, truth = world.sample(300)
    advice = 20.0 * F.one_hot((truth + 1) % 8)
    fit = fitting.fit(images, torch.full((300,), UNLABELLED), world.text, advice)
    assert accuracy(fit.refinement.logits, (truth + 1) % 8) > 0.9


@pytest.mark.cuda
def test_a_gpu_gives_the_same_answers(world):
    images, labels = world.sample(300)
    labels[16:], labels[0] = UNLABELLED, BACKGROUND
    on_gpu = World(Text(*(part.cuda() for part in vars(world.text).values())), world.looks)
    expected = world.classifier(world.fit(images, labels))(images).logits
    logits = on_gpu.classifier(on_gpu.fit(images.cuda(), labels.cuda()))(images.cuda()).logits
    assert accuracy(logits.cpu(), expected.argmax(1)) > 0.98
