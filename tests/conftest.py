import os
from pathlib import Path
from unittest import mock

import open_clip
import pytest
import torch
from hypothesis import settings

from clipshift.adapters.encoders import load_backbone
from clipshift.service.settings import Settings
from tests.support.servers import RedisServer, serving

MODEL = "ViT-B-32"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def backbone():
    return load_backbone(MODEL, "cpu", Settings().cache_dir)


@pytest.fixture(scope="session")
def fp32_backbone():
    """As on a CPU without bf16, for comparisons that rounding would blur."""
    with mock.patch("clipshift.adapters.encoders.cpu.has_bfloat16", return_value=False):
        return load_backbone(MODEL, "cpu", Settings().cache_dir)


@pytest.fixture
def loaded(monkeypatch, backbone):
    """Whichever model this process asks for, it gets the one that the tests have loaded."""
    monkeypatch.setattr("clipshift.service.worker.models.shared_backbone", lambda *_: backbone)


@pytest.fixture(scope="session")
def data():
    """The evaluation sets, which are not part of the project."""
    if not (folder := os.environ.get("CLIPSHIFT_TEST_DATA")):
        pytest.skip("set CLIPSHIFT_TEST_DATA")
    return Path(folder).resolve()


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture(scope="session")
def client(backbone, tmp_path_factory):
    """One server with real weights, on SQLite. Each test makes tasks of its own."""
    with serving([backbone], data_dir=tmp_path_factory.mktemp("data")) as client:
        yield client


@pytest.fixture(scope="session")
def reference():
    """Plain open_clip's model and tokenizer."""
    model = open_clip.create_model(f"{MODEL}-quickgelu", "openai").eval().requires_grad_(False)
    return model, open_clip.get_tokenizer(MODEL)
