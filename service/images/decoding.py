"""From an uploaded file to the pixels that a model expects, as a person would see them."""

import re
import traceback
from collections.abc import Callable
from contextlib import closing

from PIL import Image

from clipshift.service import jobs, limits
from clipshift.service.errors import ServiceError
from clipshift.service.images import budget, colours, containers, formats, geometry, readers, tiff
from clipshift.service.images.files import identify
from clipshift.service.images.source import Source
from clipshift.service.images.thumbnails import thumbnail
from clipshift.service.jobs import Preprocessing

RECIPE = 3  # raise it when a file's pixels change: caches are keyed on it

_SAID_OF_CUT_FILES = re.compile("truncated|not enough (image )?data|EOF", re.IGNORECASE)


def decode(data: bytes, recipe: Preprocessing, with_thumbnail: bool = False) -> jobs.Image:
    """Waits while other threads have the memory that this image needs."""

    def pixels_of(source: Source) -> tuple[bytes, bytes]:
        with budget.lane_for(source.pixels).taking(source.memory):
            return _render(source, recipe, with_thumbnail)

    pixels, small = _read(data, pixels_of, geometry.least_side(recipe))
    return jobs.Image(identify(data), pixels, thumbnail=small)


def check_is_image(data: bytes) -> None:
    """Raises what `decode` would, as far as the file's headers show it. No pixel is decoded."""
    lane_of(data)


def lane_of(data: bytes) -> budget.Lane:
    """Where `decode` would wait, for callers who give each lane its own threads."""
    return _read(data, lambda source: budget.lane_for(source.pixels))


def _render(source: Source, recipe: Preprocessing, with_thumbnail: bool) -> tuple[bytes, bytes]:
    image, frame = geometry.turn_upright(source.load(), source.size, source.reduction)
    with closing(image):
        resized = geometry.resize(colours.flatten(image), frame, recipe)
        shown = colours.to_srgb(resized, image.info.get("icc_profile"))
        shape = (frame.width, frame.height) if recipe.resize_mode == "squash" else shown.size
        small = thumbnail(shown, shape) if with_thumbnail else b""
        return geometry.pad(shown, recipe).tobytes(), small


def _read[Result](data: bytes, use: Callable[[Source], Result], least_side: int = 1) -> Result:
    """Bad metadata never refuses a picture: a file that fails is tried again without it."""
    if len(data) > limits.IMAGE_BYTES:
        raise _too_large(f"{limits.IMAGE_BYTES // limits.MB} MB")
    format = formats.recognise(data)
    if containers.is_cut(format, data):
        raise _truncated()
    refusals = []
    for forgiving in (False, True):
        try:
            return use(_within_limits(_open(format, data, least_side, forgiving)))
        except ServiceError:
            raise
        except Exception as error:  # each decoder has its own kinds
            traceback.clear_frames(error.__traceback__)  # they hold the pixels so far
            refusals.append(_refusal(format, error))
    raise refusals[0]


def _open(format: str, data: bytes, least_side: int, forgiving: bool) -> Source:
    if format == "TIFF":
        return tiff.open_image(data, with_pillow=not forgiving)
    read = containers.without_metadata(format, data) if forgiving else data
    return readers.open_image(format, read, least_side)


def _within_limits(source: Source) -> Source:
    if source.pixels > limits.IMAGE_PIXELS:
        raise _too_large(f"{limits.IMAGE_PIXELS:,} pixels")
    if max(source.size) > limits.ASPECT_RATIO * min(source.size):
        raise _too_large(f"{limits.ASPECT_RATIO}:1 on the ratio of its sides")
    if source.memory > limits.IMAGE_MEMORY:
        raise _too_large(f"{limits.IMAGE_MEMORY // limits.MB:,} MB of memory for its decoding")
    return source


def _refusal(format: str, error: Exception) -> ServiceError:
    if isinstance(error, Image.DecompressionBombError):
        return _too_large(f"{limits.IMAGE_PIXELS:,} pixels")
    if isinstance(error, EOFError) or _SAID_OF_CUT_FILES.search(str(error)):
        return _truncated()
    return ServiceError("invalid_image", f"This {format} image cannot be decoded: {error}")


def _too_large(limit: str) -> ServiceError:
    return ServiceError("image_too_large", f"The image exceeds the limit of {limit}.")


def _truncated() -> ServiceError:
    return ServiceError("truncated_image", "The file ends before the image does.")
