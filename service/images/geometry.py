"""Which part of a picture the model sees, whatever size the file was decoded at."""

from dataclasses import dataclass

from PIL import ExifTags, Image, ImageOps

from clipshift.service.jobs import Preprocessing

# JPEGs decode faster at 1/2, 1/4 or 1/8 size. Staying this far above the model's size leaves the
# last of the filtering to the model's own resize.
DRAFT_MARGIN = 3
# The EXIF orientations that carry the stored right or bottom edge to the left, and to the top.
TO_THE_LEFT, TO_THE_TOP = (2, 3, 6, 7), (3, 4, 7, 8)

Span = tuple[float, float]  # from and to, in pixels of the full size


@dataclass(frozen=True)
class Frame:
    """Where the upright picture lies in its decoded pixels, the last of which may overhang it."""

    width: int  # at full size
    height: int
    reduction: int = 1
    left: float = 0  # in decoded pixels
    top: float = 0


def load_upright(image: Image.Image, recipe: Preprocessing) -> Frame:
    """Decode all of `image` in place, at the smallest size that suits the model."""
    (width, height), side = image.size, DRAFT_MARGIN * max(recipe.height, recipe.width)
    draft = image.draft(None, (side, side))
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    ImageOps.exif_transpose(image, in_place=True)
    if not draft:
        return Frame(*image.size)
    reduction = round(width / draft[1][2])
    if orientation in (5, 6, 7, 8):
        width, height = height, width
    left = image.width - width / reduction if orientation in TO_THE_LEFT else 0
    top = image.height - height / reduction if orientation in TO_THE_TOP else 0
    return Frame(width, height, reduction, left, top)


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
    if recipe.resize_mode == "longest":
        width, height = (max(1, round(length / max(ratios))) for length in full)
        whole = cut((width, height), (0, frame.width), (0, frame.height)).convert("RGB")
        return ImageOps.pad(whole, wanted, resample, (recipe.fill,) * 3)
    across, down = (_centre(*sides, min(ratios)) for sides in zip(full, wanted, strict=True))
    return cut(wanted, across, down)


def _centre(length: int, wanted: int, shrink: float) -> Span:
    """The very span that torchvision's resize and centre crop keep, so no more is computed."""
    resized = max(wanted, int(length / shrink + 1e-9))
    start = round((resized - wanted) / 2)
    return start * length / resized, (start + wanted) * length / resized
