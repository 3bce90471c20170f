"""Pictures with more than 8 bits a sample."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support.photos import distance, encoded, photo, pixels, tiff

COLOUR = np.asarray(photo("cat").resize((120, 100)))
GREY = np.asarray(Image.fromarray(COLOUR).convert("L"))


def png(samples):
    return imagecodecs.png_encode(np.ascontiguousarray(samples))


def scaled(picture, black, white, kind):
    return (black + picture / 255 * (white - black)).astype(kind)


def assert_shows(file, picture):
    """The same picture, at no less than its own contrast."""
    shown, meant = pixels(file), pixels(png(picture))
    assert np.corrcoef(shown.flat, meant.flat)[0, 1] > 0.99
    assert shown.std() > 0.95 * meant.std()


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("save", [png, tiff])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_any_depth_in_a_16_bit_file_looks_the_same(bits, save, picture):
    assert distance(save(scaled(picture, 0, 2**bits - 1, "u2")), png(picture)) < 0.6


@pytest.mark.parametrize("save", [png, tiff])
def test_a_16_bit_colour_photo_has_pillows_pixels(save):
    file = save(scaled(COLOUR, 100, 60_000, "u2"))
    assert distance(file, encoded(Image.open(io.BytesIO(file)), "BMP")) == 0


@pytest.mark.parametrize(
    ("black", "white", "kind"),
    [
        (29_300, 30_500, "u2"),  # hundredths of a kelvin
        (-1000, 1000, "i2"),
        (-100, 100, "i1"),
        (0, 65_535, "i4"),
        (0, 4e9, "u4"),
        (0, 1, "f2"),
        (0, 1.6, "f4"),
        (-26, -2, "f4"),  # decibels
        (0, 1e-6, "f8"),
    ],
)
@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
def test_readings_in_any_unit_show_their_picture(picture, black, white, kind):
    assert_shows(tiff(scaled(picture, black, white, kind), compression="lzw"), picture)


@pytest.mark.parametrize(("gap", "kind"), [(0, "u2"), (-9999, "i2"), (-3e38, "f4"), (np.nan, "f4")])
def test_gaps_and_hot_pixels_do_not_flatten_the_rest(gap, kind):
    readings, picture = scaled(GREY, 29_300, 30_500, kind), GREY.copy()
    readings[:10], picture[:10] = gap, 0
    readings[50, 50] = 32_000
    assert_shows(tiff(readings), picture)


def test_white_is_zero_is_not_the_negative():
    assert distance(tiff(scaled(GREY, 65535, 0, "u2"), photometric="miniswhite"), png(GREY)) == 0


@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize("kind", ["u1", "u2"])
def test_three_separate_planes_are_colours(kind, photometric):
    planes = np.moveaxis(COLOUR, -1, 0).astype(kind)
    file = tiff(planes, photometric=photometric, planarconfig="separate")
    assert distance(file, png(COLOUR)) == 0


def test_a_deep_file_keeps_its_orientation_and_transparency():
    picture = np.dstack([COLOUR, np.where(GREY > 120, 0, 255).astype("u1")])
    file = tiff(np.rot90(scaled(picture, 0, 1, "f4")), extratags=[(274, "H", 1, 6)])
    assert distance(file, png(picture)) == 0


def test_a_preview_page_is_passed_over():
    with tifffile.TiffWriter(file := io.BytesIO()) as pages:
        pages.write(np.zeros((8, 8), "u1"), subfiletype=1)
        pages.write(COLOUR)
    assert distance(file.getvalue(), png(COLOUR)) == 0
