"""Files that are cut, carry bad metadata, or are no pictures that can be read."""

import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from clipshift.service.errors import ServiceError
from clipshift.service.images.decoding import check_is_image, decode
from tests.support.photos import CLIP, distance, encoded, photo, png_chunk, tiff

CAT = photo("cat").resize((120, 100))
COLOUR = np.asarray(CAT)
SIDEWAYS = CAT.transpose(Image.Transpose.ROTATE_90)
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM"]


def refusal(data):
    with pytest.raises(ServiceError) as raised:
        decode(data, CLIP)
    return raised.value


@pytest.mark.parametrize(
    ("format", "options"),
    [
        *((format, {}) for format in FORMATS),
        ("JPEG", {"progressive": True}),
        ("JPEG2000", {"no_jp2": True}),
        *((f, {"save_all": True, "append_images": [CAT.rotate(9)]}) for f in ("GIF", "PNG")),
    ],
)
def test_part_of_a_file_is_never_taken_for_the_image(format, options):
    data = encoded(CAT, format, **options)
    for length in np.linspace(100, len(data) - 10, 15, dtype=int):
        assert refusal(data[:length]).code == "truncated_image", length


@pytest.mark.parametrize("format", ["JPEG", "PNG", "AVIF", "HEIF", "WEBP"])
def test_a_download_that_stopped_in_a_file_of_full_length_is_cut(format):
    data = encoded(photo("cat"), format)
    assert refusal(data[: len(data) // 2].ljust(len(data), b"\0")).code == "truncated_image"


@pytest.mark.parametrize("lossless", [False, True])
def test_a_plain_picture_is_whole_though_it_ends_in_zeros(lossless):
    check_is_image(encoded(Image.new("RGB", (3600, 3600), "white"), "WEBP", lossless=lossless))


@pytest.mark.filterwarnings("ignore:Truncated File Read", "ignore:.*orrupt EXIF")
def test_no_real_file_is_answered_when_cut(data):
    for folder in ("assorted", "camera"):
        for path in (data / "formats" / folder).iterdir():
            whole = path.read_bytes()
            assert refusal(whole[: len(whole) // 3]).code == "truncated_image", path.name


@pytest.mark.parametrize("format", FORMATS)
def test_a_trailer_after_the_image_is_ignored(format):
    data = encoded(CAT, format)
    assert distance(data + b"a phone's own notes" * 9, data) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("tag", [0x011A, 0x0128, 0x0213, 0x8769])
def test_a_tag_of_the_wrong_type_does_not_stop_the_turning(format, tag):
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", tag, 2, 4, b"abc\0")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4)
    assert distance(encoded(SIDEWAYS, format, exif=exif), encoded(CAT, "BMP")) < 5


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
def test_junk_for_exif_is_ignored(format):
    exif = Image.Exif()
    exif[0x010F] = "camera"
    data = encoded(CAT, format, exif=exif.tobytes())
    with_junk = data.replace(b"MM\0*", b"junk")
    assert with_junk != data
    assert distance(with_junk, data) == 0


@pytest.mark.parametrize(
    "bad",
    [
        png_chunk(b"tEXt", b"key\0value")[:-1] + b"?",
        png_chunk(b"zTXt", b"key\0\0" + zlib.compress(bytes(2**21))),
        png_chunk(b"pHYs", b"\0"),
        png_chunk(b"iCCP", b"name\0\0junk"),
    ],
    ids=["checksum", "huge", "short", "profile"],
)
@pytest.mark.parametrize("place", [33, -12])
def test_a_bad_png_chunk_is_ignored(bad, place):
    data = encoded(CAT, "PNG")
    assert distance(data[:place] + bad + data[place:], data) == 0


@pytest.mark.parametrize("bad", [b"\xff\xe0\0\x06JFIF", b"\xff\xe2\0\x0eICC_PROFILE\0"])
def test_a_bad_jpeg_segment_is_ignored(bad):
    data = encoded(CAT)
    assert distance(data[:2] + bad + data[2:], data) == 0


@pytest.mark.parametrize("tag", [274, 282, 296, 700, 34665, 34675])
@pytest.mark.parametrize(("kind", "value"), [(2, b"abc\0"), (4, b"\xff\xff\xff\0")])
def test_a_bad_tiff_tag_is_ignored(tag, kind, value):
    data = tiff(COLOUR, software="abc")
    bad = data.replace(
        struct.pack("<HHI4s", 305, 2, 4, b"abc\0"),
        struct.pack("<HHI4s", tag, kind, 4 if kind == 2 else 1, value),
    )
    assert bad != data
    assert distance(bad, data) == 0


def raw_behind_a_preview():
    with tifffile.TiffWriter(file := io.BytesIO()) as pages:
        pages.write(COLOUR, subfiletype=1, subifds=1)
        pages.write(np.zeros((200, 200), "u2"), photometric="cfa")
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"BMW parts list, second quarter", "not an image"),
        (tiff(COLOUR, extratags=[(50706, "B", 4, (1, 4, 0, 0))]), "camera RAW"),
        (raw_behind_a_preview(), "camera RAW"),
        (b"II*\0\x10\0\0\0CR\x02\0" + bytes(99), "camera RAW"),
        (b"\0\0\0\x18ftypcrx " + bytes(99), "camera RAW"),
        (tiff(np.zeros((9, 9, 13), "u2"), photometric=1, planarconfig="contig"), "13 bands"),
        (b"\xff\x0a" + bytes(99), "JPEG XL"),
        (b"\0\0\0\x18ftypqt  " + bytes(99), "video"),
        (b'<?xml version="1.0"?>\n<svg/>', "SVG"),
        (b"<!DOCTYPE html><svg/>", "web page"),
        (b"%PDF-1.7", "PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause_from_the_header_alone(data, cause):
    with pytest.raises(ServiceError, match=cause) as checked:
        check_is_image(data)
    assert (checked.value.code, checked.value.message) == ("invalid_image", refusal(data).message)


@pytest.mark.parametrize(
    ("size", "depth"), [((12_000, 12_000), 8), ((1, 20_000), 8), ((11_000, 11_000), 16)]
)
def test_absurd_sizes_are_refused(size, depth):
    data = encoded(CAT, "PNG")
    header = png_chunk(b"IHDR", struct.pack(">IIBB3x", *size, depth, 6))
    assert refusal(data[:8] + header + data[33:]).code == "image_too_large"


def test_pillows_settings_stay_the_users_own():
    script = """
from PIL import Image
limit = Image.MAX_IMAGE_PIXELS
import clipshift.service.images.decoding
assert Image.MAX_IMAGE_PIXELS == limit and "HEIF" not in Image.OPEN
"""
    subprocess.run([sys.executable, "-c", script], check=True)
