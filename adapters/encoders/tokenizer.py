"""Text to token ids, as open_clip gives them, without the seconds that it takes to import."""

import html
import string
from collections.abc import Callable
from dataclasses import dataclass

import ftfy
import tokenizers

_UNPUNCTUATED = str.maketrans("_", " ", string.punctuation.replace("_", ""))

# By open_clip's names. Each is followed by collapsing white space.
CLEANINGS: dict[str, Callable[[str], str]] = {
    "canonicalize": lambda text: text.translate(_UNPUNCTUATED).lower(),
    "lower": str.lower,
    "whitespace": str,
    "whitespace_underscore": lambda text: text.replace("_", " "),
}


@dataclass(frozen=True)
class Conventions:
    """How a model's texts were cleaned and framed in training."""

    cleaning: str
    start: list[int]  # SigLIP has none
    end: int
    pad: int
    length: int


@dataclass(frozen=True)
class Tokenizer:
    pieces: tokenizers.Tokenizer
    conventions: Conventions

    def words(self, text: str) -> list[int]:
        mended = html.unescape(html.unescape(ftfy.fix_text(text)))
        cleaned = " ".join(CLEANINGS[self.conventions.cleaning](mended).split())
        return self.pieces.encode(cleaned, add_special_tokens=False).ids

    def spell(self, token: int) -> str:
        return self.pieces.decode([token], skip_special_tokens=False).strip()
