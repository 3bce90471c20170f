"""Class names that a model is likely to misread."""

import re
import unicodedata
from collections.abc import Sequence

from clipshift.adapters.vocabulary import Vocabulary

# Models that were trained on English alone have at most 50,000 tokens, and the others 250,000.
MULTILINGUAL_TOKENS = 100_000

_NEGATION = re.compile(
    r"\b(no|not|non|none|never|without|w/o|lacking|kein\w*|nicht|ohne|sans|pas|sin|sem|senza|без|не)\b"
    r"|n't\b|[ -]free$|没有|^[无不未非]"
)
_WORD = re.compile(r"[^\W\d_]{3,}|[^\W\x00-\u024f]+")  # three letters, or any of another script
_WORD_BREAK = re.compile(r"_|(?<=[a-z])(?=[A-Z])")  # no_helmet, NoHelmet


def advice_on_names(vocabulary: Vocabulary, examples: int) -> dict[str, str]:
    """Messages by their codes."""
    backbone, advice = vocabulary.backbone, {}
    english_only = len(backbone.text.token_embeddings) < MULTILINGUAL_TOKENS
    if english_only and (names := [name for name in vocabulary.names if _in_other_script(name)]):
        advice["unreadable_names"] = (
            f"{backbone.name} reads only English well, and cannot read {some_of(names)}. Give each "
            "class an English name and keep yours as its id, or use the model SigLIP2-B-16."
        )
    if names := [n for n in vocabulary.names if _NEGATION.search(_WORD_BREAK.sub(" ", n).lower())]:
        advice["negated_name"] = (
            f"The model tends to overlook the negation in {some_of(names)}, and to see the very "
            "thing that is absent. Name what is in the picture instead ('bare head' for "
            "'no helmet'), or label a few images."
        )
    if examples < len(vocabulary.ids) and 2 * len(codes := _codes(vocabulary)) > len(
        vocabulary.ids
    ):
        advice["weak_names"] = (
            f"Names like {some_of(codes)} tell the model little about what to look for. Label a "
            "few images of each class, or reword the names to say what can be seen."
        )
    return advice


def _codes(vocabulary: Vocabulary) -> list[str]:
    """The names, such as "QX-17" or "type B", that have no word of their own and no description."""
    words = [set(_WORD.findall(name.lower())) for name in vocabulary.names]
    # A word that all share counts for nothing, unless it is a whole name: "helmet", "no helmet".
    common = set.intersection(*words) - {name.lower() for name in vocabulary.names}
    common = common if len(words) > 1 else set()
    classes = zip(vocabulary.names, words, vocabulary.descriptions, strict=True)
    return [name for name, own, described in classes if not (own - common or described)]


def _in_other_script(name: str) -> bool:
    letters = [unicodedata.name(character, "") for character in name if character.isalpha()]
    return 2 * sum("LATIN" not in letter for letter in letters) > len(letters)


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(map(repr, names[:3])) + more
