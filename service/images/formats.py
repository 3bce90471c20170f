"""What a file is, by its first bytes, whatever its name or content type."""

import re

from clipshift.service.errors import ServiceError

CAMERA_RAW = "a camera RAW file", "Export it as JPEG, or use the JPEG that the camera saved."

_READ = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "TIFF": rb"(II[*+]\0|MM\0[*+])(?!....CR\x02)",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....){1,6}?avi[fs])",
    "HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "Netpbm": rb"P[1-6f]\s+[#\d]",
}

_CONVERT = "Convert it to JPEG or PNG."
_NOT_READ = {
    CAMERA_RAW: rb"II\*\0....CR|IIR[OS]|MMOR|IIU\0|FUJIFILM|....ftypcrx |.{6}HEAPCCDR|FOVb|\0MRM",
    ("a JPEG XL image", _CONVERT): rb"\xff\x0a|\0\0\0\x0cJXL ",
    ("a Photoshop document", _CONVERT): rb"8BPS",
    ("an OpenEXR or Radiance image", _CONVERT): rb"v/1\x01|#\?(RADIANCE|RGBE)",
    ("a DICOM file", _CONVERT): rb".{128}DICM",
    ("a FITS file", _CONVERT): rb"SIMPLE  =",
    ("a Windows icon", _CONVERT): rb"\0\0\x01\0[^\0]\0",
    ("a PDF document", "Export its pages as JPEG or PNG."): rb"%PDF-",
    ("a video or sound file", "Send still images."): rb"....ftyp|RIFF....(AVI |WAVE)|\x1aE\xdf\xa3",
    ("a ZIP archive or an office document", "Send the images in it."): rb"PK\x03\x04",
    ("a Git LFS pointer", "Fetch the image with 'git lfs pull'."): rb"version https://git-lfs",
    ("a web page", "Save the image itself."): rb"(?i)\W*<(!doctype html|html)",
    ("an SVG drawing", _CONVERT): rb"\W*<(svg|.*<svg)",
}


def recognise(data: bytes) -> str:
    """The name of the file's format, which is one that can be read."""
    start = data[:1024]
    for name, signature in _READ.items():
        if re.match(signature, start, re.DOTALL):
            return name
    for (what, remedy), signature in _NOT_READ.items():
        if re.match(signature, start, re.DOTALL):
            raise not_read(what, remedy)
    message = f"This is not an image in a supported format ({', '.join(_READ)})."
    raise ServiceError("invalid_image", message if data else "The file is empty.")


def not_read(what: str, remedy: str) -> ServiceError:
    return ServiceError("invalid_image", f"This is {what}, which is not supported. {remedy}")
