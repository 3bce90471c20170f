import dataclasses
import random
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from clipshift.adapters.core.labels import BACKGROUND, UNLABELLED, Progress
from clipshift.adapters.core.method import Lesson
from clipshift.adapters.describer import clean
from clipshift.adapters.methods.cocoop import conditioned
from clipshift.adapters.methods.upl import UPL, samples
from clipshift.adapters.prompts.context import descend, last, sgd, untrained
from clipshift.adapters.prompts.layout import FreeContext, nearest_words
from clipshift.adapters.prompts.recipe import Paper, seeded
from clipshift.adapters.teachers import sample_of
from clipshift.adapters.views import simclr
from clipshift.service.spec import TaskSpec
from clipshift.service.worker.models import Models
from tests.support.photos import photo

NAMES = ["cat", "sea lion", "rocket"]


def build(backbone, method, classes=NAMES, teachers_loaded=(), **options):
    spec = TaskSpec(classes=classes, method=method, options=options)
    return Models([backbone, *teachers_loaded]).method(spec, backbone)


def lesson_for(method, labels=None, look=None):
    """Four images of each class, as points near its text."""
    centres = method.vocabulary.zero_shot.repeat(4, 1)
    images = F.normalize(centres + 0.3 * torch.randn(centres.shape, generator=seeded(0)) / 22)
    labels = torch.tensor(labels or [UNLABELLED] * len(images))
    image_ids, span = [f"image{i}" for i in range(len(images))], (Progress(), Progress(12))
    return Lesson(image_ids, {"model": images}, labels, *span, look, lambda: None)


@pytest.mark.parametrize(
    ("position", "text"),
    [
        ("end", "a photo of a sea lion."),
        ("middle", "a photo sea lion of a."),
        ("front", "sea lion a photo of a."),
    ],
)
@pytest.mark.parametrize("class_specific", [False, True])
def test_a_layout_reads_as_its_sentence(backbone, position, text, class_specific):
    context = FreeContext(build(backbone, "zero_shot").vocabulary, None, position, class_specific)
    found = context.embed(context.initial, exact=True)[1]
    torch.testing.assert_close(found, backbone.text.embed([text])[0], atol=1e-5, rtol=0)


def test_a_context_is_nearest_to_its_own_words(backbone):
    context = build(backbone, "coop", context_length=None).context.initial
    assert [words[0] for words in nearest_words(backbone, context)] == ["a", "photo", "of", "a"]


def test_sgd_matches_torchs():
    weight = torch.nn.Parameter(torch.tensor([1.0, -2.0]))
    start = untrained(w=weight.detach().clone())
    found = last(descend(start, lambda tensors: (tensors["w"] ** 4).sum(), [0.01] * 5, sgd))
    optimiser = torch.optim.SGD([weight], lr=0.01, momentum=0.9, weight_decay=5e-4)
    for _ in range(5):
        optimiser.zero_grad()
        (weight**4).sum().backward()
        optimiser.step()
    torch.testing.assert_close(found["w"], weight.detach())


def test_the_papers_schedule_warms_up_and_drops_the_short_batch():
    steps = UPL.paper.steps(torch.arange(70), torch.arange(70))
    assert [len(step.rows) for step in steps] == [32] * 100
    assert [steps[i].rate for i in (0, 2, 52)] == pytest.approx([1e-5, 2e-3, 1e-3])


@pytest.mark.parametrize(("name", "views"), [("upl", 1), ("swapprompt", 2), ("coop", 1)])
def test_the_papers_recipe_asks_for_new_views_every_epoch(backbone, name, views):
    method, asked = build(backbone, name, recipe="paper"), []
    method.paper = Paper(2, 32, method.paper.augment, method.paper.views)

    def look(views, rows):
        asked.append((views.name, views.count, views.stored))
        return torch.zeros(len(rows), views.width)

    state = method.learn(method.start(), lesson_for(method, [0, 1, 2] * 4, look))
    assert asked == [("epoch-0", views, False), ("epoch-1", views, False)]
    assert state.steps == 2 and method.needs_pixels


@pytest.mark.parametrize(
    ("labels", "chosen", "steps"),
    [([UNLABELLED] * 30, 18, 40), ([UNLABELLED] * 630, 48, 120), ([0, 1, 2] * 10, 30, 120)],
    ids=["few", "plenty", "labelled"],
)
def test_offline_upl_is_choosy_and_gentle_with_few_images(backbone, labels, chosen, steps):
    method = build(backbone, "upl", recipe="offline")
    images = method.vocabulary.zero_shot.repeat(len(labels) // 3, 1)
    lesson = replace(lesson_for(method, labels), features={"model": images})
    rows, classes = method.choose(lesson)
    assert (len(rows), len(method.plan(lesson, rows, classes))) == (chosen, steps)


def test_only_the_papers_recipe_gives_up_the_template(backbone):
    for recipe, kept in (("offline", True), ("paper", False)):
        context = build(backbone, "upl", recipe=recipe).context.initial[-4:]
        words = [nearest[0] for nearest in nearest_words(backbone, context)]
        assert (words == ["a", "photo", "of", "a"]) == kept


def test_by_default_plid_costs_one_image_pass_and_one_training(backbone):
    pairs = [{"state": state, "object": thing} for state in "ab" for thing in "xyz"]
    method = build(backbone, "plid", pairs, steps=1)
    state = method.learn(method.start(), lesson_for(method, [0, 1, 2, 3, 4, UNLABELLED] * 4))
    assert (state.steps, state.tensors["bias"], method.needs_pixels) == (1, 0, False)


def test_simclr_follows_its_seed():
    cat = photo("cat").resize((64, 64))
    views = [simclr(cat, random.Random(seed)).tobytes() for seed in [0, *range(9)]]
    assert views[0] == views[1] and len(set(views)) == 9


def test_an_ensemble_folds_into_the_mean_of_its_members_logits(backbone):
    method = build(backbone, "upl", prompts=3)
    lesson = lesson_for(method)
    state = method.learn(method.start(), lesson)
    contexts = state.tensors["context"]
    assert len(contexts.unique(dim=0)) == len(samples(lesson.image_ids, 3).unique(dim=0)) == 3
    members = method.vocabulary.logits(lesson.images, method.context.embed(contexts, exact=True))
    folded = method.scorer(state, {})(lesson.features).logits
    torch.testing.assert_close(folded, members.mean(0))
    assert method.learn(state, dataclasses.replace(lesson, since=lesson.until)) is None


def test_teachers_overrule_the_student_but_not_the_user(backbone):
    teacher = dataclasses.replace(backbone, name="teacher")
    method = build(backbone, "upl", teachers_loaded=[teacher], teachers=["teacher"])

    def look(views, rows):  # the teacher sees the next class, and image 3's pixels are gone
        return method.vocabulary.zero_shot[(rows + 1) % 3] * (rows != 3)[:, None]

    rows, labels = method.choose(lesson_for(method, [0, BACKGROUND] + [UNLABELLED] * 10, look))
    expected = {0: 0} | {row: (row + 1) % 3 for row in [2, *range(4, 12)]}
    assert dict(zip(rows.tolist(), labels.tolist(), strict=True)) == expected


def test_the_teachers_sample_keeps_rare_classes_and_mostly_holds_as_the_buffer_grows():
    image_ids, classes = [f"image{i}" for i in range(220)], (torch.arange(220) < 3).long()
    before, after = (set(sample_of(image_ids[:n], classes[:n], 40).tolist()) for n in (200, 220))
    assert len(after) == 40 and {0, 1, 2} <= after and len(after - before) <= 8


def test_cocoop_answers_as_one_padded_pass_per_image_would(backbone):
    method = build(backbone, "cocoop", steps=3, learning_rate=0.05)
    lesson = lesson_for(method, [1, 2, 0] * 4)
    state, images = method.learn(method.start(), lesson), lesson.images[:2]
    contexts = conditioned(state.tensors, images)
    assert not torch.allclose(contexts[0], contexts[1], atol=1e-3)
    padded = backbone.text.prompts(method.context.rows, pack=False)
    expected = [
        method.vocabulary.logits(image, padded(context, exact=True))
        for image, context in zip(images, contexts, strict=True)
    ]
    found = method.scorer(state, {})({"model": images}).logits
    torch.testing.assert_close(found, torch.stack(expected), atol=2e-3, rtol=0)


def test_a_class_keeps_its_own_context_and_one_without_examples_is_left_alone(backbone):
    options = {"class_specific": True, "context_length": 2, "steps": 2}
    method = build(backbone, "coop", **options)
    state = method.learn(method.start(), lesson_for(method, [1, 0, UNLABELLED] * 4))
    cat, _, rocket = state.tensors["context"].split(2)
    assert torch.equal(rocket, method.context.initial[:2]) and not torch.equal(cat, rocket)
    changed = build(backbone, "coop", ["dog", "cat"], **options).carry_over(
        state, method.vocabulary
    )
    assert torch.equal(changed.tensors["context"][2:], cat)


@pytest.mark.parametrize("part", ["margin", "enhancement", "decomposition", "mixup"])
def test_each_part_of_plid_changes_what_it_learns(backbone, part):
    pairs = [{"state": s, "object": o} for s, o in (("a", "x"), ("a", "y"), ("b", "y"))]

    def learned(without):
        method = build(backbone, "plid", pairs, steps=2, views=0, without=without)
        lesson = lesson_for(method, [1, 2, 0] * 4)
        method.model.descriptions = lambda _: lesson.images.view(3, 4, -1)
        return method.learn(method.start(), lesson).tensors["classes"]

    assert not torch.equal(learned([]), learned([part]))


@pytest.mark.parametrize(
    ("raw", "cleaned"),
    [
        (" Long red  sleeves. A photo of", "long red sleeves."),
        (" word" * 30, " ".join(["word"] * 20) + "."),
        (" a cat\nand more", None),
        (" 12 34 56 78", None),
    ],
)
def test_cleaning_a_generated_sentence(raw, cleaned):
    assert clean(raw) == cleaned
