from dataclasses import asdict

import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from clipshift.adapters.encoders import original, packing, slot, text_tower
from clipshift.adapters.errors import InvalidTask, ModelError
from clipshift.adapters.prompts.context import SharedContext
from clipshift.adapters.vocabulary import Vocabulary, embed_names, fill

NAMES = ["cat", "red dress", "red dress shoes", "bird of paradise", "x", "café 24/7!"]


def soft_rows(text, names, length=4):
    slots = [slot(index) for index in range(length)]
    rows = (text.row(f"{name}.") for name in names)
    return [[*text.start_tokens, *slots, *row[len(text.start_tokens) :]] for row in rows]


def random_context(*shape):
    return 0.02 * torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def tiny_model(text):
    torch.manual_seed(0)
    small = {"width": 64, "layers": 2}
    model = open_clip.CustomTextCLIP(64, small | {"patch_size": 32}, small | {"heads": 2} | text)
    open_clip.set_model_preprocess_cfg(model, asdict(open_clip.transform.PreprocessCfg()))
    return model.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def clips_tokenizer():
    return original.load_tokenizer("ViT-B-32:openai")


def features_and_gradient(prompts, context, exact=True):
    context = context.clone().requires_grad_()
    features = prompts(context, exact=exact)
    (features * random_context(*features.shape)).sum().backward()
    return features.detach(), context.grad


def test_features_match_open_clip(backbone, reference):
    model, tokenizer = reference
    texts = [fill("a photo of a {}, a type of thing.", name) for name in NAMES] + ["word " * 75]
    expected = model.encode_text(tokenizer(texts), normalize=True)
    assert (backbone.text.embed(texts) - expected).abs().max() < 1e-5


def test_gradients_match_the_padded_pass_even_when_chunked_and_recomputed(backbone, monkeypatch):
    rows = soft_rows(backbone.text, NAMES)
    context = backbone.text.token_embeddings[backbone.text.words("a photo of a")]
    with monkeypatch.context() as plain_torch:
        plain_torch.setattr("clipshift.adapters.encoders.cpu.has_onednn", lambda: False)
        expected = features_and_gradient(backbone.text.prompts(rows, pack=False), context)
    whole = backbone.text.prompts(rows)
    monkeypatch.setattr(packing, "CHUNK_TOKENS", 12)
    monkeypatch.setattr(text_tower, "RETAINED_TOKENS", 20)
    chunked = backbone.text.prompts(rows)
    assert len(chunked.chunks) > 2
    for prompts in (whole, chunked):
        features, gradient = features_and_gradient(prompts, context)
        assert (features - expected[0]).abs().max() < 1e-5
        assert (gradient - expected[1]).abs().max() < 1e-4
        assert gradient.abs().max() > 0.1


def test_training_precision_keeps_the_gradients_direction(backbone):
    prompts = backbone.text.prompts(soft_rows(backbone.text, NAMES))
    context = backbone.text.token_embeddings[backbone.text.words("a photo of a")]
    exact, quick = (features_and_gradient(prompts, context, exact)[1] for exact in (True, False))
    assert quick.dtype == torch.float32
    assert torch.cosine_similarity(exact.flatten(), quick.flatten(), dim=0) > 0.99


def test_each_context_of_a_batch_is_embedded_alone(backbone):
    prompts = backbone.text.prompts(soft_rows(backbone.text, NAMES))
    contexts = random_context(3, 4, 512)
    together = prompts(contexts, exact=True)
    assert torch.allclose(together[1], prompts(contexts[1], exact=True), atol=1e-5)


@given(st.lists(st.lists(st.integers(-2, 3), min_size=1, max_size=6), min_size=1, max_size=8))
def test_packing_shows_each_end_token_exactly_its_own_row(rows):
    (chunk,) = packing.packed(rows, torch.device("cpu"))
    assert [chunk.tokens[0, chunk.mask[end]].tolist() for end in chunk.ends[0]] == rows
    assert chunk.positions[chunk.ends[0]].tolist() == [len(row) - 1 for row in rows]
    assert chunk.tokens.numel() == len({tuple(r[: n + 1]) for r in rows for n in range(len(r))})


@pytest.mark.parametrize(
    ("template", "reads_as"),
    [
        ("a centered satellite photo of {}.", "a centered satellite photo of {}."),
        ("{} texture.", "a photo of a {} texture."),
        ("a photo of un{}.", "a photo of un{}."),
    ],
)
def test_the_untrained_context_is_the_templates_own_words(backbone, template, reads_as):
    plain = embed_names(backbone, NAMES, [reads_as])
    context = SharedContext(Vocabulary(backbone, NAMES, NAMES, [[]] * 6, [template], plain))
    assert torch.allclose(context.embed(context.initial, exact=True), plain, atol=1e-5)


@pytest.mark.parametrize("text", ["word " * 76, "a <end_of_text> b"])
def test_text_that_would_be_cut_short_is_refused(backbone, text):
    with pytest.raises(InvalidTask):
        backbone.text.row(text)


@pytest.mark.parametrize(
    "text",
    [
        {"no_causal_mask": True},
        {"no_causal_mask": True, "pool_type": "first", "proj_bias": True},
        {"pool_type": "last", "proj_type": "none", "norm_kwargs": {"eps": 0.1}},
    ],
)
def test_other_plain_towers_match_open_clip(clips_tokenizer, text):
    model, texts = tiny_model(text), ["a cat", "a photo of a red dress"]
    tower = original.essentials_of(model, clips_tokenizer).text_tower(torch.device("cpu"))
    expected = model.encode_text(open_clip.tokenize(texts), normalize=True)
    assert torch.allclose(tower.embed(texts), expected, atol=1e-5)


@pytest.mark.parametrize("text", [{"qk_norm": True}, {"ls_init_value": 0.1}, {"embed_cls": True}])
def test_a_tower_that_would_disagree_with_open_clip_is_refused(clips_tokenizer, text):
    with pytest.raises(ModelError):
        original.essentials_of(tiny_model(text), clips_tokenizer)
