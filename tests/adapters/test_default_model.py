import numpy as np
import pytest
import torch
import torch.nn.functional as F

from clipshift.adapters.encoders import load_backbone, original, slot
from clipshift.service.settings import DEFAULT_MODEL, Settings
from tests.support.photos import CLASSES, photo

PIXELS = torch.tensor(np.stack([photo(name).resize((224, 224)) for name in CLASSES]))


@pytest.fixture(scope="module")
def siglip():
    return load_backbone(DEFAULT_MODEL, "cpu", Settings().cache_dir)


@pytest.fixture(scope="module")
def published():
    return original.load_model("ViT-B-16-SigLIP2:webli")


def test_tasks_stored_under_its_other_names_match_it(siglip, published):
    tagged = original.essentials_of(published, original.load_tokenizer("ViT-B-16-SigLIP2:webli"))
    assert siglip.fingerprint == tagged.facts.fingerprint == "933b0a27eb4dd932352e1be7b23ec7f6"


def test_image_embeddings_are_open_clips_whatever_their_batch_mates(siglip, published):
    expected = published.encode_image((PIXELS / 127.5 - 1).permute(0, 3, 1, 2), normalize=True)
    lean = F.normalize(original.image_network(published)(PIXELS[:2]))
    assert torch.allclose(lean, expected[:2], atol=1e-5)
    together = siglip.image(PIXELS)
    assert (together * expected).sum(1).min() > 0.999
    assert torch.allclose(together[:1], siglip.image(PIXELS[:1]), atol=1e-5)


def test_it_reads_other_languages(siglip):
    for cat, coffee in (("Katze", "Kaffee"), ("猫", "咖啡")):
        pixels = PIXELS[[CLASSES.index("cat"), CLASSES.index("coffee")]]
        similarities = siglip.image(pixels) @ siglip.text.embed([cat, coffee]).T
        assert similarities.argmax(1).tolist() == [0, 1]


def test_prompts_take_the_padded_pass_and_learn(siglip, published):
    text = siglip.text
    words = text.words("a photo of a")
    rows = [text.row(f"a photo of a {name}") for name in ("cat", "red dress")]
    padded = torch.tensor([row + [0] * (64 - len(row)) for row in rows])
    prompts = text.prompts([[*map(slot, range(len(words))), *row[len(words) :]] for row in rows])
    context = text.token_embeddings[words].requires_grad_()
    features = prompts(context, exact=True)
    assert torch.allclose(features, published.encode_text(padded, normalize=True), atol=1e-5)
    (exact,), (quick,) = (
        torch.autograd.grad(each[0] @ each[1], context) for each in (features, prompts(context))
    )
    assert torch.cosine_similarity(exact.flatten(), quick.flatten(), dim=0) > 0.99
