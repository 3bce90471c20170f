"""Each rewrite must find its operations in a traced graph. These run on a CPU without bf16 too."""

from collections import Counter

import numpy as np
import pytest
import torch

from clipshift.adapters.encoders import convolutions, cpu, int8, load_backbone, patches
from clipshift.service.settings import Settings
from tests.support.photos import CLASSES, photo


@pytest.fixture
def rewritten(monkeypatch):
    """A model's tower in fp32, and the operations that a rewrite has added to it."""

    def load(name, rewrite):
        added = Counter()

        def instead(graph, fast):
            before = Counter(node.get_type_name() for node in graph.get_ops())
            rewrite(graph)
            added.update(Counter(node.get_type_name() for node in graph.get_ops()) - before)
            return {"INFERENCE_PRECISION_HINT": "f32"}

        monkeypatch.setattr(cpu, "_choose_precision", instead)
        return load_backbone(name, "cpu", Settings().cache_dir).image, added

    return load


@pytest.fixture
def photos():
    return torch.tensor(np.stack([photo(name).resize((224, 224)) for name in CLASSES[:2]]))


def test_patches_become_one_product(fp32_backbone, rewritten, photos):
    tower, added = rewritten("ViT-B-32", patches.multiply_instead)
    assert added["MatMul"] == 1
    assert torch.allclose(tower(photos), fp32_backbone.image(photos), atol=1e-4)


def test_every_matrix_becomes_bytes(fp32_backbone, rewritten, photos):
    tower, added = rewritten("ViT-B-32", int8.quantise)
    assert added["Subtract"] >= 4 * 12
    assert torch.cosine_similarity(tower(photos), fp32_backbone.image(photos)).min() > 0.99


def test_a_resnets_nine_deep_convolutions_are_rounded(rewritten):
    _, added = rewritten("RN50", convolutions.round_deep_ones)
    assert added["Convert"] == 3 * 9
