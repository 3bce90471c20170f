import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F

from clipshift.adapters.encoders import companion as module
from clipshift.adapters.encoders import load_companion
from clipshift.service.settings import Settings
from tests.support.photos import CLASSES, photo


def pixels(width, height):
    return torch.tensor(np.stack([photo(name).resize((width, height)) for name in CLASSES]))


@pytest.fixture(scope="module")
def companion():
    return load_companion(torch.device("cpu"), Settings().cache_dir)


def test_embeddings_are_timms_class_tokens(companion):
    weights = {"file": str(module.download_companion())}
    plain = timm.create_model(
        module.ARCHITECTURE, pretrained=True, pretrained_cfg_overlay=weights, img_size=module.SIDE
    )
    mean, std = (torch.tensor(plain.pretrained_cfg[key]) for key in ("mean", "std"))
    own_size = pixels(module.SIDE, module.SIDE)
    with torch.no_grad():
        expected = F.normalize(plain.eval()(((own_size / 255 - mean) / std).permute(0, 3, 1, 2)))
        assert torch.allclose(
            F.normalize(module.companion_network(module.SIDE)(own_size)), expected, atol=1e-5
        )
    assert expected.shape == (len(CLASSES), companion.width)
    assert (companion(own_size) * expected).sum(1).min() > 0.998


def test_it_takes_any_models_pixels(companion):
    assert (companion(pixels(224, 224)) * companion(pixels(384, 256))).sum(1).min() > 0.98


def test_an_embedding_does_not_depend_on_its_batch_mates(companion):
    images = pixels(224, 224)
    assert torch.allclose(
        companion(images.repeat(4, 1, 1, 1))[:1], companion(images[:1]), atol=1e-4
    )
