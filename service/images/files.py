"""Image files, before they are decoded."""

import hashlib
from pathlib import Path

from clipshift.service import limits
from clipshift.service.errors import ServiceError


def identify(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def read_image_file(path: Path) -> bytes:
    """Reads just past the limit on an image's size, so that a stray video costs little."""
    try:
        if not path.is_file():
            is_url = path.parts[:1] in (("http:",), ("https:",))
            cause = "clipshift fetches no URLs" if is_url else "There is no such file"
            raise ServiceError("invalid_image", f"{cause}.")
        with path.open("rb") as file:
            return file.read(min(path.stat().st_size, limits.IMAGE_BYTES + 1))
    except OSError as error:
        raise ServiceError("invalid_image", f"Cannot read the file: {error.strerror}.") from error
