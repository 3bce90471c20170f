import open_clip
import pytest
from huggingface_hub import snapshot_download
from hypothesis import given, settings
from hypothesis import strategies as st
from open_clip.tokenizer import HFTokenizer

from clipshift.adapters.encoders import original

AWKWARD = [
    "A photo of  a Dog's_bowl,\tisn't it?",
    "café 24/7! &amp;amp; cafÃ© <b>",
    "Altglas, 玻璃瓶, стекло, زجاج, ガラス 🍾",
    "İstanbul ΟΔΟΣ. ﬁne x² \u00a0\u200b\x00\ud800",
    "a <end_of_text> b <eos> <pad> ▁",
]
PIECES = st.sampled_from([*" '_-.,!&;", *" ".join(AWKWARD[:-1]).split()]) | st.characters(
    max_codepoint=0x7FF, exclude_categories=["Cn"]
)


@pytest.fixture(scope="module", params=["CLIP", "SigLIP2"])
def ours_and_theirs(request):
    if request.param == "CLIP":
        return original.load_tokenizer("ViT-B-32:openai"), open_clip.get_tokenizer("ViT-B-32")
    ours = original.load_tokenizer("ViT-B-16-SigLIP2:webli")
    folder = snapshot_download("timm/ViT-B-16-SigLIP2", allow_patterns="*.json")
    return ours, HFTokenizer(folder, 64, clean="canonicalize")


@settings(max_examples=300)
@given(st.sampled_from(AWKWARD) | st.lists(PIECES).map("".join))
def test_tokens_are_open_clips(ours_and_theirs, text):
    ours, theirs = ours_and_theirs
    words = ours.words(text)
    assert words == theirs.encode(text)
    assert [ours.spell(token) for token in words] == [theirs.decode([t]).strip() for t in words]


def test_rows_are_framed_and_padded_as_open_clips(ours_and_theirs):
    ours, theirs = ours_and_theirs
    frame = ours.conventions
    row = [*frame.start, *ours.words("a cat"), frame.end]
    assert [row + [frame.pad] * (frame.length - len(row))] == theirs("a cat").tolist()
