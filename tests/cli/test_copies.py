import pytest
from PIL import Image, ImageDraw

from clipshift.service.cli.evaluation.copies import copies_of
from tests.support.photos import encoded, jpeg, photo


@pytest.fixture
def copies(tmp_path):
    def among(example, **images):
        for name, data in {"example": example, **images}.items():
            (tmp_path / name).write_bytes(data)
        found = copies_of([tmp_path / "example"], [tmp_path / name for name in images])
        return {path.name for path in found}

    return among


def test_a_copy_may_be_saved_again_or_resized(copies):
    cat = photo("cat")
    assert copies(
        jpeg("cat"),
        same=jpeg("cat"),
        lossless=encoded(cat, "PNG"),
        small=encoded(cat.resize((150, 100)), quality=50),
        square=encoded(cat.resize((224, 224)), "WEBP"),
        crop=encoded(cat.crop((100, 0, 400, 300))),
        other=jpeg("coffee"),
        broken=b"no image",
    ) == {"same", "lossless", "small", "square"}


def test_frames_from_a_fixed_camera_are_not_copies(copies):
    def frame(place, format="JPEG"):
        scene = photo("coffee")
        ImageDraw.Draw(scene).circle((60 + 50 * place, 60), 15, "white")
        return encoded(scene, format)

    frames = {f"frame{place}": frame(place) for place in range(1, 9)}
    assert copies(frame(0), again=frame(0, "PNG"), **frames) == {"again"}


def test_blank_images_are_copies_only_when_equal(copies):
    sea, other = (encoded(Image.new("RGB", (64, 64), (30, 60, b)), "PNG") for b in (90, 92))
    assert copies(sea, same=sea, other=other) == {"same"}
