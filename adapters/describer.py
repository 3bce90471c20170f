"""Class descriptions from a local language model."""

import re
import zlib
from collections.abc import Sequence

import torch

from clipshift.adapters.errors import ModelError
from clipshift.adapters.vocabulary import fill

# Small models follow examples better than instructions, and need no chat template for them.
EXAMPLES = """\
Each line says what can be seen in a photo.
A photo of a sliced apple shows pale wedges with thin red skin and dark seeds.
A photo of a harbour shows small boats moored in rows on calm water.
A photo of a rusty bicycle shows two spoked wheels and a frame of flaking brown metal.
A photo of a barn owl shows a bird with a white heart-shaped face and golden wings.
"""
NEW_TOKENS = 32
MAX_WORDS, MAX_CHARACTERS = 20, 128  # well within what CLIP reads
ROUNDS = 4  # of sampling, to replace unusable sentences and repeats


def clean(text: str) -> str | None:
    """The first sentence, cut to size. None if it is too short, or mostly not letters."""
    words = re.split(r"[.!?\n]", text, maxsplit=1)[0].lower().split()[:MAX_WORDS]
    while len(" ".join(words)) > MAX_CHARACTERS:
        words.pop()
    sentence = " ".join(words).rstrip(",;: ")
    usable = len(words) >= 3 and sum(map(str.isalpha, sentence)) > 0.7 * len(sentence)
    return f"{sentence}." if usable else None


class Describer:
    def __init__(self, name: str, device: str) -> None:
        try:
            import transformers
        except ImportError as error:
            raise ModelError(
                "Describing needs transformers in clipshift's environment: pip install transformers"
            ) from error
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        transformers.utils.logging.disable_progress_bar()
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            model = transformers.AutoModelForCausalLM.from_pretrained(name, use_safetensors=True)
            self._model = model.to(device).eval()
        except Exception as error:  # the hub, transformers and torch each raise their own kinds
            raise ModelError(f"Cannot load the language model {name!r}: {error}") from error

    def complete(self, name: str, existing: Sequence[str], count: int, seed: int) -> list[str]:
        """The `existing` descriptions of a class, and new ones up to `count` if they come."""
        opening, sentences = fill("photo of a {} shows", name), dict.fromkeys(existing)
        with torch.random.fork_rng():
            torch.manual_seed(zlib.crc32(f"{seed}/{name}".encode()))
            for _ in range(ROUNDS):
                if (missing := count - len(sentences)) <= 0:
                    break
                endings = map(clean, self._sample(f"{EXAMPLES}A {opening}", missing))
                sentences |= {f"a {opening} {ending}": None for ending in endings if ending}
        return list(sentences)

    def _sample(self, prompt: str, count: int) -> list[str]:
        tokens = self._tokenizer(prompt, return_tensors="pt").to(self._model.device)
        generated = self._model.generate(
            **tokens,
            do_sample=True,
            temperature=0.7,
            top_p=0.9,
            max_new_tokens=NEW_TOKENS,
            num_return_sequences=count,
            pad_token_id=self._tokenizer.eos_token_id,
        )
        new = generated[:, tokens["input_ids"].shape[1] :]
        return self._tokenizer.batch_decode(new, skip_special_tokens=True)
