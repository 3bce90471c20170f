"""Opens TIFF files, which also hold sensors' readings, maps and cameras' RAW data."""

import io
import struct

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin
from tifffile import EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile, TiffPage

from clipshift.service.images import formats, readers, tones
from clipshift.service.images.source import Source, memory_of_samples

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_RAW = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_ALPHA = {EXTRASAMPLE.UNASSALPHA: "A", EXTRASAMPLE.ASSOCALPHA: "a"}


def open_image(data: bytes, with_pillow: bool = True) -> Source:
    """Pillow knows more colour spaces. tifffile knows more kinds of samples, and forgives tags."""
    page = _main_page(data)
    is_deep = page.bitspersample > 8 or page.sampleformat != SAMPLEFORMAT.UINT
    has_bands = page.photometric in _GREY and _colours(page) > 1
    if page.photometric in (*_GREY, PHOTOMETRIC.RGB) and (is_deep or has_bands or not with_pillow):
        return _open_samples(page)
    header = TiffImagePlugin.TiffImageFile(io.BytesIO(data))
    header.seek(page.index)
    memory = memory_of_samples(header.size, page.samplesperpixel * page.bitspersample // 8)
    return Source(header.size, memory, lambda: readers.load(header))


def _main_page(data: bytes) -> TiffPage:
    """The first that is not a preview."""
    try:
        file = TiffFile(io.BytesIO(data))
        pages = [page.aspage() for page in file.pages]
    except (struct.error, ValueError) as error:
        if "corrupted IFD structure" in str(error) or isinstance(error, struct.error):
            raise EOFError from error
        raise
    if not pages:  # their directory is written last, as a rule
        raise EOFError
    nested = [page.aspage() for page in pages[0].pages or []]
    if pages[0].is_dng or any(page.photometric in _RAW for page in [*pages, *nested]):
        raise formats.not_read(*formats.CAMERA_RAW)
    for page in pages:
        strips = zip(page.dataoffsets, page.databytecounts, strict=False)
        if not page.dataoffsets or any(start + size > len(data) for start, size in strips):
            raise EOFError
    return next((page for page in pages if not page.is_reduced), pages[0])


def _alpha(page: TiffPage) -> str:
    """The letter that Pillow's mode has for it."""
    return _ALPHA.get(EXTRASAMPLE(page.extrasamples[-1]), "") if page.extrasamples else ""


def _colours(page: TiffPage) -> int:
    return page.samplesperpixel - len(_alpha(page))


def _open_samples(page: TiffPage) -> Source:
    # Map software calls any bands grey, also when there are three.
    if _colours(page) == 3 or page.photometric == PHOTOMETRIC.RGB:
        mode = "RGB" + (_alpha(page) if _colours(page) == 3 else "")
    elif _colours(page) == 1:
        mode = "L" + _alpha(page)
    else:
        raise formats.not_read(
            f"a TIFF with {_colours(page)} bands that are not marked as colours",
            "Export its red, green and blue bands, or a single one.",
        )
    if page.dtype is None or page.dtype.kind == "c" or page.imagedepth > 1:
        raise formats.not_read("a TIFF of complex numbers or of a volume", "Export a flat picture.")

    def load() -> Image.Image:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        image = tones.to_8_bits(samples, mode, page.photometric == PHOTOMETRIC.MINISWHITE)
        image.info["icc_profile"] = page.iccprofile
        image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation")
        return image.convert(mode.upper()) if mode.endswith("a") else image

    size = page.imagewidth, page.imagelength
    return Source(size, memory_of_samples(size, page.samplesperpixel * page.dtype.itemsize), load)
