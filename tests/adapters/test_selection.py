import torch
from hypothesis import given
from hypothesis import strategies as st

from clipshift.adapters.core import guard, retention
from clipshift.adapters.core.labels import BACKGROUND, UNLABELLED
from clipshift.adapters.prompts.context import MAX_STEPS, descend, steps_due, untrained
from clipshift.adapters.selection import lookalikes, top_k_per_class


def test_images_are_assigned_first_and_ranked_second():
    # Image 1 is the best in column 1, but belongs to class 0. Class 2 gets nothing.
    logits = torch.tensor([[9.0, 0, 0], [5, 4.9, -9], [0, 0.2, 0.1], [3, 0, 0]])
    rows, labels = top_k_per_class(logits, torch.full([4], UNLABELLED), k=2)
    assert (rows.tolist(), labels.tolist()) == ([0, 2, 3], [0, 1, 0])


def test_users_labels_outrank_guesses_and_background_is_left_out():
    logits = torch.tensor([[9.0, 0], [9, 0], [0, 9], [9, 0]])
    rows, labels = top_k_per_class(logits, torch.tensor([1, 1, UNLABELLED, BACKGROUND]), k=1)
    assert (rows.tolist(), labels.tolist()) == ([0, 1], [1, 1])


def test_lookalikes_are_the_nearest_other_images_that_the_user_has_not_labelled():
    angles = torch.tensor([0, 0.1, 0.2, 0.3, 0.4, 3, 3.1, 3.3])
    images = torch.stack([angles.cos(), angles.sin(), torch.full_like(angles, 9)], 1)
    labels = torch.tensor([0, 1, BACKGROUND, *[UNLABELLED] * 5])
    found = lookalikes(images, labels, torch.tensor([0, 5]), 2)
    assert found.tolist() == [[3, 4], [6, 7]]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(15, 40))
def test_a_full_buffer_evicts_only_the_oldest_of_its_commonest_classes(classes, size):
    classes = torch.tensor(classes)
    ages = torch.arange(len(classes))
    stay = retention.survivors(classes, ages, size)
    assert stay.sum() == min(size, len(classes))
    counts = torch.bincount(classes[stay], minlength=4)
    for evicted in (~stay).nonzero()[:, 0]:
        assert counts[classes[evicted]] >= counts.max() - 1
        assert (ages[stay & (classes == classes[evicted])] < ages[evicted]).all()


def test_even_a_rare_class_ages_out():
    stay = retention.survivors(torch.tensor([0, 1]), torch.tensor([0, 10_000]), size=16)
    assert stay.tolist() == [True, False]


@given(st.integers(0, 5000), st.integers(0, 32), st.integers(0, 32))
def test_steps_follow_the_images_however_they_are_batched(start, first, second):
    middle, end = start + first, start + first + second
    assert steps_due(start, middle, 10) + steps_due(middle, end, 10) == steps_due(start, end, 10)


def test_steps_fall_as_the_buffer_settles_but_never_stop():
    assert steps_due(0, 32, 10) > steps_due(1024, 1056, 10) >= steps_due(10**6, 10**6 + 32, 10) >= 1
    assert steps_due(0, 10**6, 10) == MAX_STEPS
    assert steps_due(0, 10**6, 5000) == 1


def test_descend_is_adam_and_can_be_resumed():
    def loss(tensors):
        return (tensors["x"] ** 4).sum()

    x = torch.tensor([1.0, -2.0], requires_grad=True)
    tensors, optimiser = untrained(x=x.detach().clone()), torch.optim.Adam([x], lr=0.1)
    for _ in range(2):
        *_, tensors = descend(tensors, loss, [0.1] * 3)
    for _ in range(6):
        optimiser.zero_grad()
        loss({"x": x}).backward()
        optimiser.step()
    assert torch.allclose(tensors["x"], x, atol=1e-6)


def test_one_class_taking_all_is_collapse_only_if_zero_shot_disagrees():
    same, spread = torch.zeros(100, dtype=torch.long), torch.arange(100) % 5
    no_labels = same[:0], same[:0]
    assert guard.has_collapsed(same, spread, *no_labels)
    assert not guard.has_collapsed(same, same, *no_labels)
    assert not guard.has_collapsed(same[:10], spread[:10], *no_labels)


def test_labels_show_how_far_zero_shot_undercounts_a_class():
    same, spread = torch.zeros(100, dtype=torch.long), torch.arange(100) % 5
    assert not guard.has_collapsed(same, spread, same[:20], spread[:20])
    assert guard.has_collapsed(same, spread, same[:20], same[:20])  # it misses none of them


def test_worse_on_the_holdout_means_beyond_chance():
    right = torch.ones(20, dtype=torch.bool)
    assert guard.clearly_worse(torch.arange(20) >= 5, right)
    assert not guard.clearly_worse(torch.arange(20) >= 3, right)
