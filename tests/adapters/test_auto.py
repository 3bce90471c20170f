import random
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load, save

from clipshift.adapters.core.labels import UNLABELLED, Progress
from clipshift.adapters.core.method import Lesson, State
from clipshift.adapters.core.tensor_files import from_rows
from clipshift.adapters.methods.auto.method import Auto, AutoOptions
from clipshift.adapters.methods.auto.network import Refiner
from clipshift.adapters.vocabulary import Vocabulary, embed_names
from clipshift.service.images.decoding import decode
from clipshift.service.settings import Settings
from clipshift.service.spec import TaskSpec
from clipshift.service.worker.models import Models, describe_model

NAMES = ["cat", "rocket", "coffee"]


def make(backbone, names=NAMES, descriptions=None, **options) -> Auto:
    templates = ["a photo of a {}."]
    zero_shot = embed_names(backbone, names, templates)
    descriptions = descriptions or [[] for _ in names]
    vocabulary = Vocabulary(backbone, names, names, descriptions, templates, zero_shot)
    return Auto(vocabulary, AutoOptions(companion=False, **options))


def lesson_of(images) -> Lesson:
    def look(*_):
        raise AssertionError("auto needs no further views")

    labels = torch.full((len(images),), UNLABELLED)
    return Lesson(
        [str(i) for i in range(len(images))],
        {"model": images},
        labels,
        Progress(),
        Progress(len(images)),
        look,
        lambda: None,
    )


def answers(auto: Auto, state: State, images):
    return auto.scorer(state, {"model": images[[int(i) for i in state.image_ids]]})(
        {"model": images}
    )


def practised(auto: Auto, state: State, images) -> State:
    memory = {"model": images[[int(i) for i in state.image_ids]]}
    return auto.practise(state, memory, lambda: None) if auto.owes_practice(state) else state


@pytest.fixture(scope="module")
def images(backbone):
    """Stand-ins for photos: each class's text in turn, under heavy noise."""
    texts = embed_names(backbone, NAMES, ["a photo of a {}."]).repeat(20, 1)
    noise = torch.randn(texts.shape, generator=torch.Generator().manual_seed(0))
    return F.normalize(texts + 0.1 * noise)


@pytest.fixture(scope="module")
def auto(backbone):
    return make(backbone)


@pytest.fixture(scope="module")
def learned(auto, images):
    return practised(auto, auto.learn(auto.start(), lesson_of(images)), images)


def test_it_starts_as_zero_shot(auto, images):
    scores = answers(auto, auto.start(), images)
    assert torch.equal(scores.logits, auto.vocabulary.logits(images))
    assert not scores.rejected.any()


def test_it_practises_a_prompt_after_the_head_and_answers_the_same(auto, learned, images):
    head_only = auto.learn(auto.start(), lesson_of(images))
    assert (head_only.steps, auto.owes_practice(head_only)) == (0, True)
    assert learned.steps > 0 and not auto.owes_practice(learned)
    for before, after in zip(
        *(answers(auto, s, images) for s in (head_only, learned)), strict=True
    ):
        assert torch.equal(before, after)
    assert not torch.equal(learned.tensors["context"], auto.start().tensors["context"])


def test_a_stored_state_gives_the_same_answers(auto, learned, images):
    stored = save({name: tensor.clone() for name, tensor in learned.tensors.items()})
    restored = State(load(stored), learned.image_ids)
    assert torch.equal(
        answers(auto, restored, images).logits, answers(auto, learned, images).logits
    )


def test_retraining_the_refiner_changes_no_stored_answer(backbone, auto, learned, images):
    later = make(backbone)
    later.refiner = Refiner()
    assert torch.equal(
        answers(later, learned, images).logits, answers(auto, learned, images).logits
    )


def test_an_image_is_its_own_nearest_neighbour(auto, learned, images):
    assert answers(auto, learned, images).neighbours[:, 0].tolist() == list(range(len(images)))


def test_it_answers_after_forgetting_every_image(auto, images):
    state = auto.learn(auto.start(), lesson_of(images[:1])).without("0")
    assert answers(auto, state, images).logits.isfinite().all()


def test_the_threshold_rejects_what_fits_no_class(backbone, learned, images):
    strict = make(backbone, none_threshold=0.5)
    queries = torch.cat([images[:3], backbone.text.embed(["a photo of a street at night."])])
    state = strict.carry_over(learned, make(backbone).vocabulary)
    assert state is learned
    assert strict.scorer(state, {"model": images})({"model": queries}).rejected.tolist() == [
        False
    ] * 3 + [True]


def test_new_classes_keep_the_prompt_and_drop_the_head(backbone, learned, images):
    wider = make(backbone, [*NAMES, "horse"])
    state = wider.carry_over(learned, make(backbone).vocabulary)
    assert torch.equal(state.tensors["context"], learned.tensors["context"])
    assert torch.equal(answers(wider, state, images).logits, wider.vocabulary.logits(images))
    assert answers(wider, wider.learn(state, lesson_of(images)), images).logits.shape == (60, 4)


def test_descriptions_give_meaning_to_opaque_names(backbone, images):
    auto = make(backbone, ["item a", "item b", "item c"], [[f"a photo of a {n}."] for n in NAMES])
    guesses = answers(auto, auto.learn(auto.start(), lesson_of(images)), images).logits.argmax(1)
    assert (guesses == torch.arange(3).repeat(20)).float().mean() > 0.9


def test_when_a_step_is_dear_heads_still_come_at_every_update(backbone, images):
    auto = make(backbone, pace=0.002)  # three classes are then what 375 are by default
    state, seen = auto.start(), []
    for since, until in pairwise(map(Progress, (0, 60, 1499, 1500, 1600, 9000))):
        state = auto.learn(state, replace(lesson_of(images), since=since, until=until))
        state = practised(auto, state, images)
        seen.append((until.images, state.steps, len(state.image_ids)))
    assert seen == [(60, 0, 60), (1499, 0, 60), (1500, 1, 60), (1600, 1, 60), (9000, 2, 60)]


def test_it_advises_patience_at_first(auto, learned, images):
    for state in (auto.start(), auto.learn(auto.start(), lesson_of(images[:8]))):
        assert auto.advice(state).keys() == {"warming_up"}
        assert auto.report(state) == {"trust": 0}
    assert "warming_up" not in auto.advice(learned)


@pytest.fixture(scope="module")
def trash(backbone, data):
    """The task, and the features and classes of 256 of its photos in a random order."""
    models, task = Models([backbone], Settings().cache_dir), data / "trash"
    spec = TaskSpec.model_validate_json((task / "task.json").read_bytes())
    paths = random.Random(0).sample(sorted(task.glob("test/*/*")), 256)
    recipe = describe_model(backbone).preprocessing
    pixels = [decode(path.read_bytes(), recipe).pixels for path in paths]
    pixels = from_rows(pixels, torch.uint8, *backbone.image.size, 3)
    auto = models.method(spec, backbone)
    features = {feature.name: feature.encode([], pixels) for feature in auto.features}
    return auto, features, torch.tensor([spec.labels.index(path.parent.name) for path in paths])


def after_studying(auto, features):
    state = auto.learn(auto.start(), replace(lesson_of(features["model"]), features=features))
    rows = [int(image_id) for image_id in state.image_ids]
    return state, auto.scorer(state, {name: f[rows] for name, f in features.items()})(features)


def test_real_photos_are_answered_better_and_without_advice(trash):
    auto, features, truth = trash
    state, scores = after_studying(auto, features)
    plain = auto.vocabulary.logits(features["model"])
    assert (scores.verdicts == truth).sum() > (plain.argmax(1) == truth).sum() + 12
    assert not auto.advice(state)


def test_single_classes_are_not_cut_into_pieces(trash):
    auto, features, truth = trash
    right = 0
    for only in truth.unique():
        _, scores = after_studying(auto, {name: f[truth == only] for name, f in features.items()})
        right += (scores.verdicts == only).sum()
    assert right >= (auto.vocabulary.logits(features["model"]).argmax(1) == truth).sum() - 5


def test_meaningless_names_stay_at_zero_shot_and_sound_unsure(backbone, trash):
    auto, images = make(backbone, [f"type {letter}" for letter in "ABCDEF"]), trash[1]["model"]
    state, scores = after_studying(auto, {"model": images})
    assert auto.advice(state).keys() == {"weak_names"}
    assert torch.equal(scores.verdicts, auto.vocabulary.logits(images).argmax(1))
    assert scores.probabilities.amax(1).mean() < 0.35


def test_images_without_the_companions_view_are_learned_from_without_it(trash):
    auto, features, _ = trash
    patchy = features | {"companion": features["companion"].index_fill(0, torch.tensor(3), 0)}
    alone = make(auto.vocabulary.backbone, auto.vocabulary.names)
    expected = after_studying(alone, {"model": features["model"]})[1].logits
    assert torch.allclose(after_studying(auto, patchy)[1].logits, expected, atol=1e-3)


def test_switching_the_companion_off_drops_a_head_that_needs_it(trash):
    auto, features, _ = trash
    state, _ = after_studying(auto, features)
    alone = Auto(auto.vocabulary, AutoOptions(companion=False))
    assert auto.carry_over(state, auto.vocabulary) is state
    assert not alone.carry_over(state, auto.vocabulary).image_ids
