"""Each kind of scorer as a graph, run on images and batch sizes that its tracing never saw."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from clipshift.adapters.core import tensor_files
from clipshift.adapters.core.buffer import Buffer
from clipshift.adapters.core.labels import Label
from clipshift.adapters.core.scoring import Scorer, Scores
from clipshift.adapters.errors import NotExportable
from clipshift.adapters.export import graphs
from clipshift.adapters.export.classifier import scorer_graph, to_onnx
from clipshift.adapters.export.graphs import onnxruntime
from clipshift.adapters.export.small import shrink
from clipshift.adapters.export.towers import Resize
from clipshift.service.worker.models import Models
from tests.support.engines import Driven, new_engine
from tests.support.photos import CLASSES, jpeg, pixels

PAIRS = [{"state": s, "object": o} for s in ("hot", "tall") for o in ("coffee", "rocket")]


@pytest.fixture(scope="module")
def engine(backbone):
    return new_engine(backbone)


def taught(engine, classes, method, **options):
    task = Driven.create(engine, classes, method=method, options=options)
    ids = task.version.vocabulary.ids
    task.label(task.images(len(ids), seed=1), ids)
    task.teach(task.images(24, spread=0.04))
    return task


def features_of(method, images):
    return {
        f.name: tensor_files.from_rows((i.features[f.name] for i in images), torch.float32, f.width)
        for f in method.features
    }


def assert_same(version, features):
    """Returns the graph's outputs."""
    graph = scorer_graph(version.scorer, version.method, version.images)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    expected = version.score(features)
    for rows in (slice(1), slice(None)):
        inputs = {i.name: features[i.name][rows].numpy() for i in session.get_inputs()}
        scores, rejected, *fit = map(torch.from_numpy, session.run(None, inputs))
        assert torch.allclose(scores, expected.probabilities[rows], atol=1e-3)
        assert torch.equal(scores.argmax(1).masked_fill(rejected, -2), expected.verdicts[rows])
        assert all(torch.allclose(each, expected.fit[rows], atol=1e-3) for each in fit)
    return scores, rejected, inputs


def test_labels_memory_and_background_are_in_the_graph_of_a_cascade_too(engine):
    task = taught(engine, CLASSES, "auto", none_threshold=0.3, cascade=True)
    task.teach(task.images(500, seed=5, spread=0.04))
    odd = task.images(2, seed=2, classes=[0], spread=0.04)
    task.label(odd, [CLASSES[3], None])
    task.adapt()
    images = [*odd, *task.images(30, seed=3, spread=0.04), *task.images(9, seed=4, spread=1)]

    scores, rejected, inputs = assert_same(task.version, features_of(task.version.method, images))

    assert task.version.cascade and list(inputs) == ["model", "companion"]
    assert scores[0].argmax() == 3 and rejected[1] and not rejected[2:32].all()


def test_one_class_is_scored_by_its_fit_and_an_unused_companion_stays_out(engine):
    task = Driven.create(engine, ["cat"])
    features = features_of(task.version.method, task.images(5, spread=0.01))
    features["model"][0] = task.version.vocabulary.backbone.text.embed(["a photo of a street."])[0]
    scores, rejected, inputs = assert_same(task.version, features)
    assert list(inputs) == ["model"] and scores.shape == (5, 1)
    assert rejected.tolist() == [True, False, False, False, False]


@pytest.mark.parametrize("method", ["coop", "plid"])
def test_prompt_methods(engine, method):
    task = taught(engine, PAIRS, method, steps=2)
    assert task.version.state.steps
    assert_same(task.version, features_of(task.version.method, task.images(7, 5, spread=0.3)))


def test_a_small_head_has_none_of_these_too(engine):
    task = taught(engine, CLASSES, "auto")
    task.label(background := task.images(1, seed=2, spread=1), [None])
    task.adapt()
    version, features = (
        task.version,
        features_of(task.version.method, task.images(9, 3, spread=0.04)),
    )
    scorer, _ = shrink(version, Buffer(version.images, {background[0].id: Label(None)}))
    features["companion"][0] = features_of(version.method, background)["companion"]

    scores, rejected, inputs = assert_same(replace(version, scorer=scorer), features)

    assert list(inputs) == ["companion"] and rejected.tolist() == [True] + [False] * 8
    assert torch.equal(scores.argmax(1)[1:], version.score(features).verdicts[1:])
    with pytest.raises(NotExportable, match="holds 3"):
        shrink(version, Buffer(version.images[:3]))


def test_a_snapshot_of_format_1(backbone):
    file = Path(__file__).parents[1] / "fixtures/format-1/auto.safetensors"
    version = Models([backbone]).open_snapshot(file.read_bytes(), backbone).version
    assert_same(version, version.images.inputs(version.method.features))


@pytest.mark.parametrize(
    ("method", "options", "reason"),
    [("cocoop", {}, "text tower"), ("plid", {"without": []}, "random augmentations")],
)
def test_what_a_file_cannot_do_is_refused_with_the_reason(engine, method, options, reason):
    version = taught(engine, PAIRS, method, steps=1, **options).version
    with pytest.raises(NotExportable, match=reason):
        to_onnx(version.scorer, version.method, version.images, {}, None)


def test_a_graph_that_differs_from_its_scorer_is_refused(engine):
    class Fickle(Scorer):
        def forward(self, features):
            return Scores(features["model"][:, :5] * (1 if torch.compiler.is_exporting() else 50))

    version = Driven.create(engine, method="zero_shot").version
    with pytest.raises(NotExportable, match="does not give the task's scores"):
        scorer_graph(Fickle(), version.method, version.images)


def test_too_large_a_file_is_refused_before_the_work():
    with pytest.raises(NotExportable, match=r"2\.4 GB or more"):
        graphs.trace(torch.nn.Linear(30_000, 20_000, device="meta"), {}, [])


def test_the_resize_is_the_companions():
    photo = torch.from_numpy(pixels(jpeg("motorcycle"))).to(torch.uint8)[None, :, :200]
    expected = F.interpolate(photo.permute(0, 3, 1, 2), (168, 168), mode="bicubic", antialias=True)
    errors = (Resize((224, 200), (168, 168))(photo).permute(0, 3, 1, 2) - expected).abs()
    assert errors.max() <= 2 and errors.mean() < 0.02
