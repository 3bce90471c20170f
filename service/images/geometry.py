"""Which part of a picture the model sees, whatever size the file was decoded at."""

from contextlib import closing
from dataclasses import dataclass

from PIL import ExifTags, Image, ImageOps

from clipshift.service.jobs import Preprocessing

# JPEGs decode faster at 1/2, 1/4 or 1/8 size. Staying this far above the model's size leaves the
# last of the filtering to the model's own resize.
DRAFT_MARGIN = 3
# The EXIF orientations that carry the stored right or bottom edge to the left, and to the top.
TO_THE_LEFT, TO_THE_TOP = (2, 3, 6, 7), (3, 4, 7, 8)
SIDEWAYS = (5, 6, 7, 8)
# A centre crop would drop most of a picture that is longer than this, so it is shown whole.
LONGEST_CROPPED = 2

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Span = tuple[float, float]  # from and to, in pixels of the full size


@dataclass(frozen=True)
class Frame:
    """Where the upright picture lies in its decoded pixels, the last of which may overhang it."""

    width: int  # at full size
    height: int
    reduction: int = 1
    left: float = 0  # in decoded pixels
    top: float = 0


def least_side(recipe: Preprocessing) -> int:
    return DRAFT_MARGIN * max(recipe.height, recipe.width)


def turn_upright(
    image: Image.Image, full_size: tuple[int, int], reduction: int
) -> tuple[Image.Image, Frame]:
    """Closes `image` if it turns it, so that a large picture is not held twice."""
    # Not ImageOps.exif_transpose: that writes the EXIF back, and fails on a tag of the wrong type.
    if (orientation := _orientation(image)) in _TURNS:
        with closing(image) as stored:
            image = stored.transpose(_TURNS[orientation])
    if reduction == 1:
        return image, Frame(*image.size)
    width, height = reversed(full_size) if orientation in SIDEWAYS else full_size
    left = image.width - width / reduction if orientation in TO_THE_LEFT else 0
    top = image.height - height / reduction if orientation in TO_THE_TOP else 0
    return image, Frame(width, height, reduction, left, top)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif()[ExifTags.Base.Orientation])
    except Exception:  # none, or junk of any kind, which viewers ignore too
        return 1


def resize(image: Image.Image, frame: Frame, recipe: Preprocessing) -> Image.Image:
    resample = Image.Resampling[recipe.interpolation.upper()]
    full, wanted = (frame.width, frame.height), (recipe.width, recipe.height)
    ratios = [length / side for length, side in zip(full, wanted, strict=True)]

    def cut(size: tuple[int, int], across: Span, down: Span) -> Image.Image:
        left, right = (frame.left + x / frame.reduction for x in across)
        top, bottom = (frame.top + y / frame.reduction for y in down)
        return image.resize(size, resample, (left, top, right, bottom))

    if recipe.resize_mode == "squash":
        return cut(wanted, (0, frame.width), (0, frame.height))
    if recipe.resize_mode == "longest" or max(ratios) > LONGEST_CROPPED * min(ratios):
        width, height = (max(1, round(length / max(ratios))) for length in full)
        return cut((width, height), (0, frame.width), (0, frame.height))
    across, down = (_centre(*sides, min(ratios)) for sides in zip(full, wanted, strict=True))
    return cut(wanted, across, down)


def pad(image: Image.Image, recipe: Preprocessing) -> Image.Image:
    wanted = recipe.width, recipe.height
    return image if image.size == wanted else ImageOps.pad(image, wanted, color=(recipe.fill,) * 3)


def _centre(length: int, wanted: int, shrink: float) -> Span:
    """The very span that torchvision's resize and centre crop keep, so no more is computed."""
    resized = max(wanted, int(length / shrink + 1e-9))
    start = round((resized - wanted) / 2)
    return start * length / resized, (start + wanted) * length / resized
