"""The parts that a file is made of. Decoders fill in what is missing, and trip over metadata."""

import zlib
from collections.abc import Callable, Iterator

Part = tuple[bytes, int, int]  # its kind, where it starts, and where it says that it ends

_START_OF_SCAN, _START_OF_TILE, _END_OF_IMAGE = b"\xda", b"\xff\x90\0\x0a", b"\xff\xd9"
# Application segments and comments, but for APP1 (orientation) and APP14 (the colour space).
_JPEG_METADATA = bytes([0xE0, *range(0xE2, 0xEE), 0xEF, 0xFE])
_PNG_PICTURE = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
# Only these count: phones append trailers that are not boxes at all.
_PICTURE_BOXES = (b"ftyp", b"meta", b"moov", b"mdat", b"jp2h", b"jp2c")


def is_cut(format: str, data: bytes) -> bool:
    """Whether the file ends early. Formats that are not listed leave that to their decoder."""
    return format in _IS_CUT and _IS_CUT[format](data)


def without_metadata(format: str, data: bytes) -> bytes:
    """The same picture, with its orientation where that can be kept."""
    if format == "JPEG":
        *segments, (_, scan, _) = _jpeg_segments(data)
        kept = (data[start:end] for kind, start, end in segments if kind not in _JPEG_METADATA)
        return b"".join([data[:2], *kept, data[scan:]])
    if format == "PNG":
        chunks = ((kind, data[start:end]) for kind, start, end in _png_chunks(data))
        kept = (chunk for kind, chunk in chunks if kind in _PNG_PICTURE or _is_sound_exif(chunk))
        return b"".join([data[:8], *kept])
    if format in ("AVIF", "HEIF"):
        return data.replace(b"Exif", b"skip", 1)  # readers pass over an item of unknown type
    return data


def _jpeg_segments(data: bytes) -> Iterator[Part]:
    """Up to the first scan. Stray bytes between segments are skipped, as decoders do."""
    place = 2
    while (place := data.find(b"\xff", place)) >= 0:
        kind = data[place + 1 : place + 2]
        if kind in b"\0\xff":
            place += 1
            continue
        end = place + 2 + int.from_bytes(data[place + 2 : place + 4])
        yield kind, place, end
        if kind == _START_OF_SCAN:
            return
        place = end


def _png_chunks(data: bytes) -> Iterator[Part]:
    place, kind = 8, b""
    while place < len(data) and kind != b"IEND":
        kind = data[place + 4 : place + 8]
        end = place + 12 + int.from_bytes(data[place : place + 4])
        yield kind, place, end
        place = end


def _is_sound_exif(chunk: bytes) -> bool:
    return chunk[4:8] == b"eXIf" and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])


def _boxes(data: bytes) -> Iterator[Part]:
    place = 0
    while place + 8 <= len(data):
        size = int.from_bytes(data[place : place + 4])
        if size == 1:
            size = int.from_bytes(data[place + 8 : place + 16])
        end = place + size if size else len(data)
        yield data[place + 4 : place + 8], place, end
        place = end


def _jpeg_is_cut(data: bytes) -> bool:
    scans = (start for kind, start, _ in _jpeg_segments(data) if kind == _START_OF_SCAN)
    return data.rfind(_END_OF_IMAGE) < next(scans, len(data))


def _png_is_cut(data: bytes) -> bool:
    return data.rfind(b"IEND\xaeB`\x82") < 0


def _gif_is_cut(data: bytes) -> bool:
    def colour_table(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    try:
        place = 13 + colour_table(data[10])
        while (kind := data[place : place + 1]) in (b"!", b","):
            place += 2 if kind == b"!" else 11 + colour_table(data[place + 9])
            while data[place]:
                place += 1 + data[place]
            place += 1
    except IndexError:
        return True
    return place > len(data)


def _boxes_are_cut(data: bytes) -> bool:
    for kind, start, end in _boxes(data):
        if kind in _PICTURE_BOXES and end > len(data):
            return True
        if kind == b"mdat" and _is_unfilled(data, start, end):
            return True
    return False


def _webp_is_cut(data: bytes) -> bool:
    end = 8 + int.from_bytes(data[4:8], "little")
    # Lossless WebP does write a run of zeros for a plain area.
    return end > len(data) or (b"VP8L" not in data and _is_unfilled(data, 0, end))


def _is_unfilled(data: bytes, start: int, end: int) -> bool:
    """A download may reserve the whole length first. No lossy codec writes so many zeros."""
    return data.endswith(bytes(max(1024, (end - start) // 4)), start, end)


def _jpeg_2000_is_cut(data: bytes) -> bool:
    return data.rfind(_END_OF_IMAGE) <= data.find(_START_OF_TILE) or _boxes_are_cut(data)


_IS_CUT: dict[str, Callable[[bytes], bool]] = {
    "JPEG": _jpeg_is_cut,
    "PNG": _png_is_cut,
    "WebP": _webp_is_cut,
    "GIF": _gif_is_cut,
    "AVIF": _boxes_are_cut,
    "HEIF": _boxes_are_cut,
    "JPEG 2000": _jpeg_2000_is_cut,
}
