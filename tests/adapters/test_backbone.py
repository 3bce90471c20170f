import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import open_clip
import pytest
import safetensors.torch
import torch

from clipshift.adapters import encoders
from clipshift.adapters.encoders import convolutions, cpu, load_backbone, slot
from clipshift.adapters.errors import ModelError
from clipshift.service.settings import Settings
from tests.support.photos import CLASSES, photo

PIXELS = torch.tensor(np.stack([photo(name).resize((224, 224)) for name in CLASSES]))
TEXTS = [f"a photo of a {name}." for name in CLASSES]


def plain_open_clip(model):
    mean, std = (
        torch.tensor(x) for x in (open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    )
    return model.encode_image(((PIXELS / 255 - mean) / std).permute(0, 3, 1, 2), normalize=True)


def test_embeddings_are_open_clips_with_quick_gelu(fp32_backbone, reference):
    assert (fp32_backbone.image(PIXELS) - plain_open_clip(reference[0])).abs().max() < 1e-4
    assert fp32_backbone.logit_scale == pytest.approx(100)


@pytest.mark.skipif(not cpu.has_bfloat16(), reason="needs bf16")
def test_a_vit_runs_in_bf16_and_is_still_the_same_model(backbone, fp32_backbone):
    assert backbone.fingerprint == fp32_backbone.fingerprint == "5958ad60708ba5a3862c5b3efadb4c9a"
    assert 1e-3 < (backbone.image(PIXELS) - fp32_backbone.image(PIXELS)).norm(dim=1).max() < 0.04


def test_an_embedding_does_not_depend_on_its_batch_mates(backbone):
    alone = torch.cat([backbone.image(image[None]) for image in PIXELS])
    for copies in (1, 2, 4):
        together = backbone.image(PIXELS.repeat(copies, 1, 1, 1))
        assert torch.allclose(together, alone.repeat(copies, 1), atol=1e-5)


@pytest.mark.parametrize(("bf16", "least", "most"), [(False, 0, 5e-5), (True, 5e-4, 5e-3)])
def test_a_resnets_embedding_is_open_clips_whatever_its_batch_mates(monkeypatch, bf16, least, most):
    if bf16 and not cpu.has_bfloat16():
        pytest.skip("needs bf16")
    monkeypatch.setattr(cpu, "has_bfloat16", lambda: bf16)
    resnet = load_backbone("RN50", "cpu", Settings().cache_dir)
    together = resnet.image(PIXELS)
    with torch.no_grad():
        expected = plain_open_clip(open_clip.create_model("RN50-quickgelu", "openai").eval())
    assert least <= (together - expected).norm(dim=1).max() < most
    if not bf16:
        assert (together - expected).abs().max() < 1e-5
    assert torch.allclose(together[:1], resnet.image(PIXELS[:1]), atol=1e-4)
    assert (together @ resnet.text.embed(TEXTS).T).argmax(1).tolist() == [0, 1, 2, 3, 4]


def test_rounded_kernels_fit_bf16_and_keep_their_sums():
    kernels = torch.randn(32, 16, 3, 3, generator=torch.Generator().manual_seed(0))
    rounded = convolutions.rounded(kernels)
    assert torch.equal(rounded.bfloat16().float(), rounded)
    assert (rounded - kernels).abs().max() < 2**-8 * kernels.abs().max()
    ours, plain = ((x - kernels).sum((2, 3)).std() for x in (rounded, kernels.bfloat16()))
    assert ours < plain / 10


@pytest.mark.skipif(not torch.cpu._is_vnni_supported(), reason="needs AVX-512 VNNI")
def test_without_bf16_fast_runs_in_int8_and_keeps_the_answers(backbone, monkeypatch):
    monkeypatch.setattr("clipshift.adapters.encoders.cpu.has_bfloat16", lambda: False)
    tower = load_backbone("ViT-B-32+fast", "cpu", Settings().cache_dir).image
    rounded = tower(PIXELS)
    assert 0.005 < (rounded - backbone.image(PIXELS)).norm(dim=1).max() < 0.06
    assert (rounded @ backbone.text.embed(TEXTS).T).argmax(1).tolist() == [0, 1, 2, 3, 4]
    assert torch.allclose(rounded[:1], tower(PIXELS[:1]), atol=0.01)


@pytest.fixture
def folder(tmp_path):
    """A tiny model as a local folder. Call it again to write other weights or settings."""

    def write(seed=0, quick_gelu=False, weights=True):
        small = {"width": 64, "layers": 2}
        config = {"embed_dim": 32, "quick_gelu": quick_gelu}
        config |= {"vision_cfg": small | {"patch_size": 32}, "text_cfg": small | {"heads": 1}}
        (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
        torch.manual_seed(seed)
        if weights:
            state = open_clip.CLIP(**config).state_dict()
            safetensors.torch.save_file(state, tmp_path / "open_clip_model.safetensors")
        return str(tmp_path)

    return write


def test_the_fingerprint_follows_weights_and_activation_but_not_precision(folder, tmp_path):
    def load(name):
        return load_backbone(name, "cpu", tmp_path / "cache")

    first, from_cache = load(folder()), load(folder())
    assert first.fingerprint == from_cache.fingerprint
    assert torch.equal(first.image(PIXELS), from_cache.image(PIXELS))
    fast = load(folder() + "+fast")
    assert torch.cosine_similarity(fast.image(PIXELS), first.image(PIXELS)).min() > 0.999
    assert fast.fingerprint == first.fingerprint
    others = [load(folder(seed=1)), load(folder(quick_gelu=True))]
    assert len({model.fingerprint for model in [first, *others]}) == 3
    assert not torch.allclose(others[0].image(PIXELS), first.image(PIXELS), atol=0.01)


def test_a_warm_start_does_without_the_slow_imports(folder, tmp_path):
    name, cache = folder(), tmp_path / "cache"
    script = f"""
import pathlib, sys
from clipshift.adapters.encoders import load_backbone
print(load_backbone({name!r}, "cpu", pathlib.Path({str(cache)!r})).fingerprint)
assert not {{"open_clip", "timm", "torchvision", "transformers"}} & set(sys.modules)
"""
    cold = load_backbone(name, "cpu", cache)
    warm = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert warm.strip() == cold.fingerprint


def test_a_new_graph_replaces_the_outdated_one(folder, tmp_path, monkeypatch):
    load_backbone(folder(), "cpu", tmp_path / "cache")
    monkeypatch.setattr("clipshift.adapters.encoders.cpu.GRAPH_VERSION", "99-2099.1")
    load_backbone(folder(), "cpu", tmp_path / "cache")
    (kept,) = (tmp_path / "cache").rglob("*.xml")
    assert kept.parent.name.startswith("99-")


def zero_a_part(path):
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes(middle // 2) + content[middle + middle // 2 :])


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("damage", [zero_a_part, cut_short, Path.unlink])
def test_any_damaged_file_in_the_cache_is_made_again(folder, tmp_path, damage):
    name, cache = folder(), tmp_path / "cache"

    def embeddings():
        model = load_backbone(name, "cpu", cache)
        return torch.cat([model.image(PIXELS), model.text.embed(TEXTS)])

    expected = embeddings()
    sizes = {path: path.stat().st_size for path in cache.glob("*/*/*/*")}
    assert {"tower.bin", "tower.xml", "text.safetensors"} < {path.name for path in sizes}
    for path, size in sizes.items():
        damage(path)
        assert torch.equal(embeddings(), expected)
        assert path.stat().st_size == pytest.approx(size, rel=0.05)


def test_a_cache_that_cannot_be_written_only_costs_time(folder, tmp_path):
    (tmp_path / "cache").write_text("a file in its way")
    assert load_backbone(folder(), "cpu", tmp_path / "cache").image(PIXELS).shape == (5, 32)


@pytest.mark.parametrize(
    "name", ["ViT-B-99", "RN101", "ViT-B-32:no-such-tag", "ViT-B-32-quickgelu:laion2b_s34b_b79k"]
)
def test_a_name_without_the_right_weights_is_refused(name):
    with pytest.raises(ModelError, match=name):
        load_backbone(name, "cpu")


def test_a_folder_without_weights_is_refused(folder):
    with pytest.raises(ModelError):
        load_backbone(folder(weights=False), "cpu")


def test_openvino_cannot_send_telemetry():
    script = (
        "import clipshift.adapters.encoders, openvino.tools.ovc as o; print(o.telemetry_utils.tm)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"telemetry_stub" in result.stdout


def test_a_hub_timeout_of_decades_is_one_that_a_socket_can_wait(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    assert importlib.reload(encoders).constants.HF_HUB_ETAG_TIMEOUT * 1000 < 2**31


@pytest.mark.cuda
def test_a_gpu_agrees_with_the_cpu(folder):
    on_cpu, on_gpu = (load_backbone(folder(), device) for device in ("cpu", "cuda"))
    assert on_gpu.fingerprint == on_cpu.fingerprint
    for pixels in (PIXELS[:1], PIXELS, PIXELS.repeat(60, 1, 1, 1)):  # graphs, padded, and none
        assert (
            torch.cosine_similarity(on_gpu.image(pixels).cpu(), on_cpu.image(pixels)).min() > 0.999
        )
    assert torch.allclose(on_gpu.text.embed(TEXTS).cpu(), on_cpu.text.embed(TEXTS), atol=1e-4)

    start, *rest = on_gpu.text.row("cat")
    context = torch.zeros(1, 64, device="cuda", requires_grad=True)
    on_gpu.text.prompts([[start, slot(0), *rest]])(context)[0, 0].backward()
    assert context.grad.dtype == torch.float32
    assert context.grad.isfinite().all()
