import pytest
import torch

from clipshift.adapters.core import distil as distilling
from clipshift.adapters.core.distil import distil
from clipshift.adapters.core.features import COMPANION, Images
from clipshift.adapters.core.labels import Label
from clipshift.adapters.core.stream import Stream
from clipshift.adapters.core.tensor_files import from_rows
from clipshift.adapters.errors import InvalidTask
from tests.support.engines import Driven, new_engine


@pytest.fixture(scope="module")
def task(backbone):
    return Driven.create(new_engine(backbone))


def images_of(task, count, seed=0, **arguments):
    made = task.images(count, seed, **arguments)
    features = {
        one.name: from_rows((i.features[one.name] for i in made), torch.float32, one.width)
        for one in task.version.method.features
    }
    return Images.of([image.id for image in made], features)


def taught(task, count):
    stream = Stream(task.version.method)
    stream.learn(images_of(task, count, spread=0.03))
    return stream


def test_the_head_answers_new_images_as_the_version_does_and_knows_how_often(task):
    stream, fresh = taught(task, 300), images_of(task, 500, seed=1, spread=0.03)
    distilled = distil(stream.version, stream.buffer)
    logits = distilled.fit.head(fresh.features[COMPANION].float())
    assert logits.shape == (500, 5 + 1)
    agreement = (logits.argmax(1) == stream.version.score_held(fresh).verdicts).float().mean()
    assert agreement > 0.9
    assert distilled.agreement == pytest.approx(float(agreement), abs=0.05)


def test_agreement_is_not_flattered_by_learning_by_heart(task):
    stream, images = Stream(task.version.method), images_of(task, 300, spread=0.03)
    unrelated = images.features[COMPANION][torch.randperm(300, generator=torch.Generator())]
    stream.learn(images.with_feature(COMPANION, torch.arange(300), unrelated))
    distilled = distil(stream.version, stream.buffer)
    recalled = distilled.fit.head(distilled.landmarks.features[COMPANION].float()).argmax(1)
    assert (recalled == distilled.teacher.verdicts).float().mean() > 0.9
    assert distilled.agreement < 0.35


def test_a_bounded_fit_takes_examples_and_the_newest_images_but_no_holdout(task, monkeypatch):
    stream = taught(task, 200)
    ids = stream.buffer.images.ids
    labels = {ids[1]: Label("coffee"), ids[0]: Label("cat", holdout=True), ids[2]: Label(None)}
    stream.teach(stream.buffer.images[:0], labels)
    monkeypatch.setattr(distilling, "MOST_CELLS", 5 * 40)
    distilled = distil(stream.version, stream.buffer)
    chosen = distilled.landmarks.ids
    assert len(chosen) == 40
    assert {ids[1], ids[2], *ids[-19:]} < set(chosen) - {ids[0]} == set(chosen)
    background = distilled.landmarks.only([ids[2]]).features[COMPANION].float()
    assert distilled.fit.head(background).argmax() == 5


def test_a_task_without_images_is_refused(task):
    stream = Stream(task.version.method)
    with pytest.raises(InvalidTask, match="no image"):
        distil(stream.version, stream.buffer)
