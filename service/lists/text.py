"""What all forms share."""

import re
import unicodedata

from clipshift.service.errors import ServiceError

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f\ufffd]")
_FENCE = re.compile(r"^```\w*[ \t]*$", re.MULTILINE)  # left by copying from a chat or a wiki
_INVISIBLE = re.compile(r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def doubt(message: str) -> ServiceError:
    return ServiceError("invalid_request", message)


def cleaned(text: str) -> str:
    text = re.sub(r"\r+\n?", "\n", text)
    if found := _CONTROL.search(text):
        line = text.count("\n", 0, found.start()) + 1
        place = f"The text, in line {line}," if "\n" in text else repr(text[:80])
        raise doubt(
            f"{place} holds the control character {found[0]!r}. Save it as plain UTF-8 text."
        )
    return _FENCE.sub("", unicodedata.normalize("NFC", _INVISIBLE.sub("", text)))


def plain(name: str) -> str:
    """The form in which names of classes, folders and columns are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())
