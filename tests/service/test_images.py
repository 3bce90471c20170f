import io

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps
from torchvision.transforms import functional as reference

from clipshift.service.jobs import Preprocessing
from tests.support.photos import distance, encoded, jpeg, photo, pixels


@given(st.integers(20, 700), st.integers(20, 700))
def test_resizing_gives_torchvisions_pixels(width, height):
    assume(max(width, height) <= 2 * min(width, height))
    image = photo("coffee").resize((width, height))
    expected = reference.center_crop(reference.resize(image, 224, Image.Resampling.BICUBIC), 224)
    error = np.abs(pixels(encoded(image, "BMP")) - np.asarray(expected))
    assert error.mean() < 0.3  # rounding between the two passes of a resize
    assert error.max() < 16


@settings(max_examples=25)
@given(
    st.tuples(st.integers(1344, 2900), st.integers(1344, 2900)),
    st.integers(1, 8),
    st.sampled_from(["shortest", "squash", "longest"]),
)
def test_decoding_at_a_reduced_size_does_not_shift_the_picture(size, orientation, mode):
    exif, recipe = Image.Exif(), Preprocessing(224, 224, "bicubic", mode, 0)
    exif[0x0112] = orientation
    grain = np.random.default_rng(0).integers(256, size=(100, 100), dtype=np.uint8)
    large = encoded(Image.fromarray(grain).resize(size), "JPEG", exif=exif.tobytes())
    in_full = encoded(ImageOps.exif_transpose(Image.open(io.BytesIO(large))), "BMP")
    assert np.abs(pixels(large, recipe) - pixels(in_full, recipe)).mean() < 0.5


def test_other_models_squash_or_pad():
    wide = encoded(Image.new("RGB", (400, 100), "red"), "PNG")
    assert (pixels(wide, Preprocessing(224, 224, "bilinear", "squash", 0)) == [255, 0, 0]).all()
    padded = pixels(wide, Preprocessing(224, 224, "bilinear", "longest", 0))
    assert (padded[0, 0].tolist(), padded[112, 0].tolist()) == ([0, 0, 0], [255, 0, 0])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_a_sideways_file_is_turned_upright(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = photo("cat").transpose(Image.Transpose.ROTATE_90)
    assert distance(encoded(sideways, format, exif=exif.tobytes()), jpeg("cat")) < 5


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("LAB", "TIFF"), ("P", "GIF")])
def test_other_colour_spaces_look_the_same(mode, format):
    assert distance(encoded(photo("cat").convert(mode), format), jpeg("cat")) < 8


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "L", "RGB", "I;16"])
def test_transparency_shows_white(mode):
    key = {"P": 0, "L": 0, "I;16": 0, "RGB": (0, 0, 0)}
    options = {"transparency": key[mode]} if mode in key else {}
    assert (pixels(encoded(Image.new(mode, (30, 30)), "PNG", **options)) == 255).all()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    ("fill", "outline", "background"),
    [("white", None, 0), ("#ff8", None, 0), ("white", "black", 255), ("red", "white", 255)],
)
def test_a_drawing_gets_a_background_on_which_it_shows(mode, fill, outline, background):
    drawing = Image.new("RGBA", (300, 300))
    ImageDraw.Draw(drawing).ellipse((50, 50, 250, 250), fill, outline, width=5)
    assert (pixels(encoded(drawing.convert(mode), "PNG"))[0, 0] == background).all()


@pytest.mark.parametrize("size", [(900, 200), (200, 434), (4000, 1400)])
def test_a_panorama_or_a_long_screenshot_is_shown_whole(size):
    long = Image.new("RGB", size, "white")
    long.paste("red", (0, 0, size[0] // 8, size[1] // 8))
    shown = Image.fromarray(pixels(encoded(long)).astype(np.uint8))
    left, top, right, bottom = shown.getbbox()
    assert (right - left) / (bottom - top) == pytest.approx(size[0] / size[1], rel=0.02)
    assert shown.getpixel((left + 1, top + 1)) == pytest.approx((255, 0, 0), abs=20)


@pytest.mark.parametrize("format", ["PPM", "JPEG2000"])
def test_lossless_formats_give_the_same_pixels(format):
    assert distance(encoded(photo("cat"), format), encoded(photo("cat"), "BMP")) == 0


def test_an_avif_above_pillows_own_limit_is_read():
    assert (pixels(encoded(Image.new("L", (7000, 6500), 255), "AVIF", speed=10)) > 250).all()


def test_an_animation_shows_its_first_frame():
    first, second = (Image.new("RGB", (30, 30), colour) for colour in ("blue", "red"))
    assert (
        pixels(encoded(first, "GIF", save_all=True, append_images=[second])) == [0, 0, 255]
    ).all()


def test_a_48_megapixel_photo_passes():
    assert distance(encoded(photo("coffee").resize((8490, 5660))), jpeg("coffee")) < 4


def test_every_awkward_file_decodes(data):
    paths = [path for path in (data / "formats").glob("*/*") if path.parent.name != "licences"]
    assert len(paths) > 100
    for path in paths:
        assert pixels(path.read_bytes()).any(), path.name
    original = (data / "formats" / "assorted" / "hopper.png").read_bytes()
    for path in paths:
        if path.name.startswith(("hopper.", "hopper_lzw", "hopper_orientation")):
            assert distance(path.read_bytes(), original) < 8, path.name


def test_the_eight_orientations_look_and_classify_alike(data, client):
    files = [path.read_bytes() for path in sorted((data / "formats" / "orientation").iterdir())]
    assert max(distance(file, files[0]) for file in files) < 3  # each shows a different digit
    task = client.new_task(["waterfall", "desert", "city"], method="zero_shot")
    assert [r["label"] for r in client.classify(task, files)["results"]] == ["waterfall"] * 8


def test_reduced_size_decoding_keeps_the_embedding(data, backbone):
    file = (data / "formats" / "camera" / "iphone_hdr_YES.jpg").read_bytes()
    image = Image.open(io.BytesIO(file))
    in_full = encoded(
        image, "TIFF", exif=image.getexif(), icc_profile=image.info.get("icc_profile")
    )
    reduced, full = backbone.image(torch.tensor(np.stack([pixels(file), pixels(in_full)])).byte())
    assert reduced @ full > 0.997
