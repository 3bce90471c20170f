"""Images in the forms that Python programs hold them, as the files that the service reads."""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from clipshift.errors import invalid
from clipshift.service import limits
from clipshift.service.errors import ServiceError
from clipshift.service.images.files import read_image_file

if TYPE_CHECKING:
    import numpy as np
    import PIL.Image

type StrPath = str | os.PathLike[str]
type ImageLike = StrPath | bytes | BinaryIO | PIL.Image.Image | np.ndarray

BATCH = 32
_FORMS = "paths, bytes, open files, PIL images or uint8 arrays of [height, width, 3]"
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_BYTES = (bytes, bytearray, memoryview)
_OPEN_FILES = (io.BufferedIOBase, io.RawIOBase, io.TextIOBase)


@dataclass(frozen=True)
class File:
    name: str | None
    content: bytes = b""
    error: ServiceError | None = None  # why there is no content

    def failure(self) -> dict[str, Any]:
        """As the HTTP API would report it."""
        problem = self.error and {"code": self.error.code, "message": self.error.message}
        return {"filename": self.name, "error": problem}


def several(images: Any) -> Iterable[Any]:
    """One image counts as a list of one. What is in no form of an image is refused at once."""
    if _is_array(images) and images.ndim == 4:
        images = list(images)
    elif _has_image_form(images) or not isinstance(images, Iterable):
        if isinstance(images, str | os.PathLike) and Path(images).is_dir():
            raise invalid(f"{images} is a folder. Give its files: sorted(Path(folder).iterdir()).")
        images = [images]
    if isinstance(images, Iterator):  # it may be endless, so it is checked as it comes
        return images
    listed = list(images)
    for place, image in enumerate(listed):
        if doubt := _doubt(image):
            raise invalid(f"images[{place}] {doubt}")
    return listed


def batches(images: Iterable[Any]) -> Iterator[Sequence[File]]:
    """Each fits one request."""
    batch: list[File] = []
    size = 0
    for file in map(_as_file, images):
        batch.append(file)
        size += len(file.content)
        if len(batch) == BATCH or size > limits.IMAGE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _is_array(image: object) -> bool:
    # A program that holds one has imported its library, so this need not.
    return "numpy" in sys.modules and isinstance(image, sys.modules["numpy"].ndarray)


def _is_picture(image: object) -> bool:
    return "PIL.Image" in sys.modules and isinstance(image, sys.modules["PIL.Image"].Image)


def _has_image_form(image: Any) -> bool:
    is_file = isinstance(image, (str, os.PathLike, *_BYTES, *_OPEN_FILES))
    return is_file or _is_picture(image) or (_is_array(image) and image.dtype.kind not in "OU")


def _doubt(image: Any) -> str | None:
    if not _has_image_form(image):
        return f"is a {type(image).__name__}. Give {_FORMS}."
    if isinstance(image, io.TextIOBase):
        return "is a file that was opened as text. Open it with 'rb'."
    if _is_array(image):
        shaped = image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))
        if image.dtype != "uint8" or not shaped:
            return f"is an array of {image.dtype} {list(image.shape)}. Give {_FORMS}."
    return None


def _as_file(image: Any) -> File:
    is_path = isinstance(image, str | os.PathLike)
    path = image if is_path else getattr(image, "filename", getattr(image, "name", None))
    name = Path(path).name if path and isinstance(path, str | os.PathLike) else ""
    name = name.encode(errors="replace").decode()[: limits.NAME_CHARACTERS]
    try:
        return File(name or None, read_image_file(Path(image)) if is_path else _content(image))
    except ServiceError as error:
        return File(name or None, error=error)


def _content(image: Any) -> bytes:
    if doubt := _doubt(image):
        raise ServiceError("invalid_image", f"This {doubt}")
    if isinstance(image, _BYTES):
        return bytes(image[: limits.IMAGE_BYTES + 1])
    try:
        if isinstance(image, io.BytesIO):  # whole, since one just written to stands at its end
            return image.getvalue()
        if isinstance(image, io.BufferedIOBase | io.RawIOBase):
            return image.read(limits.IMAGE_BYTES + 1) or b""
        return _losslessly(image)
    except Exception as error:  # a lazily opened picture may prove to be cut or damaged
        cut = "truncated" in str(error)
        message = f"The image cannot be read: {str(error) or 'its file has been closed'}."
        raise ServiceError("truncated_image" if cut else "invalid_image", message) from error


def _losslessly(image: Any) -> bytes:
    from PIL import Image

    if _is_array(image):
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    file, is_large = io.BytesIO(), 8 * image.width * image.height > limits.IMAGE_BYTES
    image.load()
    exif = image.info.get("exif", b"")  # it may say which way up the picture is
    if image.mode in _PNG_MODES:
        image.save(file, "PNG", compress_level=int(is_large), exif=exif)
    else:
        image.save(file, "TIFF", compression="tiff_deflate" if is_large else None, exif=exif)
    return file.getvalue()
