"""Opens each format but TIFF.

Pillow's plugins are called directly. `Image.open` hides why a file failed, and it would need a
new plugin and a higher limit, both set for the whole process, which may be the user's.
"""

import io

import imagecodecs
import numpy as np
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    Jpeg2KImagePlugin,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    WebPImagePlugin,
)
from PIL.ImageFile import ImageFile
from pillow_heif import HeifImageFile

from clipshift.service.images import tones
from clipshift.service.images.source import Source, memory_of_samples

# With the measured peak in bytes a pixel. Pillow holds 4, and turning or flattening makes a copy.
_PLUGINS: dict[str, tuple[type[ImageFile], int]] = {
    "PNG": (PngImagePlugin.PngImageFile, 9),
    "WebP": (WebPImagePlugin.WebPImageFile, 17),
    "GIF": (GifImagePlugin.GifImageFile, 7),
    "BMP": (BmpImagePlugin.BmpImageFile, 9),
    "AVIF": (AvifImagePlugin.AvifImageFile, 17),
    "HEIF": (HeifImageFile, 13),
    "JPEG 2000": (Jpeg2KImagePlugin.Jpeg2KImageFile, 25),
    "Netpbm": (PpmImagePlugin.PpmImageFile, 9),
}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PNG_DEPTH = 24  # the place of that byte in the file
_LARGEST_AVIF_IN_PILLOW = 44_000_000  # pixels, under its default limit


def open_image(format: str, data: bytes, least_side: int) -> Source:
    if format == "JPEG":
        return _open_jpeg(data, least_side)
    plugin, bytes_a_pixel = _PLUGINS[format]
    header = plugin(io.BytesIO(data))
    if format == "PNG" and data[_PNG_DEPTH] == 16:
        # Of 16-bit colour, Pillow keeps the high bytes, which 10-bit sensors leave nearly empty.
        memory = memory_of_samples(header.size, 2 * len(header.getbands()))
        return Source(
            header.size, memory, lambda: _from_samples(imagecodecs.png_decode(data), header)
        )
    pixels = header.width * header.height
    memory = pixels * (max(bytes_a_pixel, 13) if _is_deep(header) else bytes_a_pixel)
    if format == "AVIF" and pixels > _LARGEST_AVIF_IN_PILLOW:
        return Source(
            header.size, memory, lambda: _from_samples(imagecodecs.avif_decode(data, 0), header)
        )
    return Source(header.size, memory, lambda: load(header))


def load(image: ImageFile) -> Image.Image:
    image.load()
    return _from_samples(np.asarray(image), image) if _is_deep(image) else image


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _from_samples(samples: tones.Samples, header: Image.Image) -> Image.Image:
    bands = np.atleast_3d(samples)
    image = tones.to_8_bits(bands, _MODES[bands.shape[2]])
    image.info = {key: value for key, value in header.info.items() if key != "transparency"}
    return image


def _open_jpeg(data: bytes, least_side: int) -> Source:
    """JPEGs decode faster at 1/2, 1/4 or 1/8 size."""
    header = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    width, height = header.size
    draft = header.draft(None, (least_side, least_side))
    memory = 9 * header.width * header.height
    if "progressive" in header.info:  # the coefficients of the full size are held until the end
        memory += 2 * len(header.getbands()) * width * height
    reduction = round(width / draft[1][2]) if draft else 1
    return Source((width, height), memory, lambda: load(header), reduction)
