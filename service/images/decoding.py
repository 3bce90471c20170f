"""From an uploaded file to the pixels that a model expects, as a person would see them."""

import functools
import hashlib
import io

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, UnidentifiedImageError

from clipshift.service import jobs, limits
from clipshift.service.errors import ServiceError
from clipshift.service.images.geometry import load_upright, resize
from clipshift.service.jobs import Preprocessing

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS


def identify(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def decode(data: bytes, recipe: Preprocessing) -> jobs.Image:
    if len(data) > limits.IMAGE_BYTES:
        raise _too_large(f"{limits.IMAGE_BYTES // limits.MB} MB")
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            _check_size(*image.size)
            frame = load_upright(image, recipe)
            resized = resize(_flatten(image), frame, recipe)
            pixels = _to_srgb(resized, image.info.get("icc_profile")).tobytes()
    except ServiceError:
        raise
    except UnidentifiedImageError as error:
        message = f"This is not an image in a supported format ({', '.join(FORMATS)})."
        raise ServiceError("invalid_image", message if data else "The file is empty.") from error
    except Image.DecompressionBombError as error:
        raise _too_large(f"{limits.IMAGE_PIXELS:,} pixels") from error
    except Exception as error:  # each decoder has its own kinds
        if "truncated" in str(error).lower():
            raise ServiceError("truncated_image", "The file ends before the image does.") from error
        raise ServiceError("invalid_image", f"The image is damaged: {error}") from error
    return jobs.Image(identify(data), pixels)


def _too_large(limit: str) -> ServiceError:
    return ServiceError("image_too_large", f"The image exceeds the limit of {limit}.")


def _check_size(width: int, height: int) -> None:
    if width * height > limits.IMAGE_PIXELS:
        raise _too_large(f"{limits.IMAGE_PIXELS:,} pixels")
    if max(width, height) > limits.ASPECT_RATIO * min(width, height):
        raise _too_large(f"{limits.ASPECT_RATIO}:1 on the ratio of its sides")


def _flatten(image: Image.Image) -> Image.Image:
    """8 bits a channel, with transparency on white. Palettes go now, since they resize badly."""
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_8_bit_grey(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def _to_8_bit_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    values = np.asarray(image)
    # Only 16-bit files say what white is. 32-bit ones take the narrowest usual range that fits.
    peak = 65535 if image.mode.startswith("I;16") else np.nanmax(values)
    white = next((level for level in (1, 255, 65535) if peak <= level), peak)
    grey = np.nan_to_num(values * np.float32(255 / white)).clip(0, 255).round().astype(np.uint8)
    if (transparent := image.info.get("transparency")) is not None:
        grey[values == transparent] = 255
    return Image.fromarray(grey)


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and (transform := _colour_transform(profile, image.mode)):
        return transform.apply(image)
    return image.convert("RGB")


@functools.lru_cache(maxsize=8)
def _colour_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if mode == "L" or "sRGB" in ImageCms.getProfileDescription(source):
            return None
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError:  # viewers, too, ignore a profile that they cannot use
        return None
