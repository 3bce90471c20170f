"""What a cascade defers as its stream changes, on points scattered about the classes' texts."""

import pytest
import torch

from clipshift.adapters.core import cascade
from clipshift.adapters.core.cascade import WEIGHT, in_sample
from clipshift.adapters.core.deferral import WARM_UP, with_cascade
from clipshift.adapters.core.features import COMPANION
from clipshift.adapters.core.stream import Stream
from clipshift.adapters.labelling.lottery import ticket
from tests.adapters.test_small_head import images_of
from tests.support.engines import Driven, new_engine

KNOWN, NEW = [0, 1, 2], [3, 4]


@pytest.fixture(scope="module")
def task(backbone):
    return Driven.create(new_engine(backbone), options={"cascade": True, "pace": 1e-9})


@pytest.fixture
def draw(task):
    seeds = iter(range(100))
    return lambda count, classes=KNOWN: images_of(
        task, count, next(seeds), classes=classes, spread=0.02
    )


@pytest.fixture
def stream(task, draw):
    stream = Stream(task.version.method)
    stream.learn(draw(WARM_UP - 1))
    assert stream.version.cascade is None
    stream.learn(draw(1))
    return stream


def deferred(stream, images):
    routing = stream.version.route(images.ids, images.inputs(stream.version.method.features))
    return routing.deferred if routing else torch.ones(len(images), dtype=torch.bool)


def share(mask):
    return float(mask.float().mean())


def test_a_steady_sample_is_deferred_and_is_not_the_one_for_measuring(stream, draw):
    images = draw(2000)
    taken = deferred(stream, images)
    assert taken[[row for row, i in enumerate(images.ids) if in_sample(i)]].all()
    assert 0.02 < share(taken) < 0.1
    assert share(deferred(stream, images.only(sorted(images.ids, key=ticket)[:60]))) < 0.2
    stream.learn(images)
    weights = stream.buffer.images.features[WEIGHT]
    assert (weights > 0).sum() == taken.sum()
    assert float(weights.sum()) == pytest.approx(2000, rel=0.3)


def test_new_classes_are_deferred_until_they_have_been_learned(stream, draw):
    probes = draw(200, NEW)
    for _ in range(2):
        assert share(deferred(stream, probes)) > 0.9
        stream.learn(draw(96, NEW))
    stream.learn(draw(128, NEW))
    assert share(deferred(stream, probes)) < 0.2
    assert share(deferred(stream, draw(200))) < 0.2


def test_when_agreement_falls_it_defers_more(stream, draw):
    """The images look as ever to the companion, but the full model now sees other classes."""
    probes = draw(200)
    assert share(deferred(stream, probes)) < 0.1
    for _ in range(6):
        images = draw(300)
        unrelated = images.features[COMPANION][torch.randperm(300, generator=torch.Generator())]
        stream.learn(images.with_feature(COMPANION, torch.arange(300), unrelated))
    assert share(deferred(stream, probes)) > 0.5


def test_doubtful_images_give_way_to_the_fair_sample(stream, draw, monkeypatch):
    monkeypatch.setattr(cascade, "DOUBTFUL_IMAGES", 16)
    fair, novel = stream.buffer.images.ids, draw(400, NEW)
    stream.learn(novel)
    kept = set(stream.buffer.images.ids)
    assert kept >= {*fair, *novel.ids[-100:], *filter(in_sample, novel.ids)}
    assert len(kept) == pytest.approx(4 / 3 * (len(fair) + 400 / 32), abs=20)


def test_a_forgotten_image_leaves_the_small_head(stream, draw):
    stream.learn(draw(16, NEW))
    version, gone = stream.version, stream.buffer.images[:1]
    looks = gone.features[COMPANION]
    assert (version.state.tensors["cascade.landmarks"] == looks).all(1).any()
    version = version.followed_by(version.state.without(gone.ids[0]), version.images)
    assert version.cascade is None
    refitted = with_cascade(version, stream.buffer.without(gone.ids))
    assert not (refitted.state.tensors["cascade.landmarks"] == looks).all(1).any()
