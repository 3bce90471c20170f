import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from clipshift.adapters.encoders import packing, slot, text_tower
from clipshift.adapters.encoders.loading import load_open_clip
from clipshift.adapters.encoders.text_tower import TextTower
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
    assert [chunk.tokens[0, chunk.mask[end]].tolist() for end in chunk.ends] == rows
    assert chunk.positions[chunk.ends].tolist() == [len(row) - 1 for row in rows]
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


def test_siglip_takes_the_padded_pass_and_learns():
    model, tokenizer = load_open_clip("hf-hub:timm/ViT-B-16-SigLIP2")
    text = TextTower(model, tokenizer)
    expected = model.encode_text(tokenizer(["a photo of a cat", "a photo of a red dress"]))
    words = text.words("a photo of a")
    rows = [text.row(f"a photo of a {name}") for name in ("cat", "red dress")]
    prompts = text.prompts([[*map(slot, range(len(words))), *row[len(words) :]] for row in rows])
    features, gradient = features_and_gradient(prompts, text.token_embeddings[words])
    assert prompts.chunks[0].tokens.shape == (2, 64)
    assert (features - torch.nn.functional.normalize(expected)).abs().max() < 1e-5
    assert gradient.abs().max() > 0


def test_a_tower_that_disagrees_with_open_clip_is_refused(reference, monkeypatch):
    model, tokenizer = reference
    monkeypatch.setattr(model, "encode_text", lambda *_, **__: torch.ones(2, 512))
    with pytest.raises(ModelError):
        TextTower(model, tokenizer)
