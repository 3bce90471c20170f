"""Classify images with a file from `clipshift export`. It needs neither clipshift nor torch.

pip install onnxruntime numpy pillow
python onnx_classifier.py waste.onnx a.jpg b.jpg
"""

import json
import os
import sys

import numpy as np
from PIL import Image, ImageOps

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when ONNX Runtime starts
import onnxruntime

BATCH = 8


def read(path, height, width, interpolation, resize_mode, fill):
    """uint8 [height, width, 3]: upright, on white, and resized as clipshift does."""
    image = Image.open(path)
    image.draft(None, (3 * max(height, width),) * 2)  # a large JPEG decodes faster when reduced
    image = ImageOps.exif_transpose(image).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")

    wanted, resample = np.array([width, height]), Image.Resampling[interpolation.upper()]
    ratios = image.size / wanted
    if resize_mode == "squash":
        image = image.resize((width, height), resample)
    elif resize_mode == "longest" or ratios.max() > 2 * ratios.min():  # too long to crop
        whole = (image.size / ratios.max()).round().clip(1).astype(int).tolist()
        image = ImageOps.pad(image.resize(whole, resample), (width, height), color=(fill,) * 3)
    else:
        covering = np.maximum(wanted, (image.size / ratios.min() + 1e-9).astype(int))
        corner = ((covering - wanted) / 2).round()
        box = np.array([corner, corner + wanted]) * image.size / covering
        image = image.resize((width, height), resample, box.flatten().tolist())
    return np.asarray(image)


def classify(file, paths):
    """Yields each image's label, which is None for "none of these", and its score."""
    session = onnxruntime.InferenceSession(file)
    metadata = session.get_modelmeta().custom_metadata_map
    labels, resize = json.loads(metadata["labels"]), json.loads(metadata["resize"])
    for start in range(0, len(paths), BATCH):
        pixels = np.stack([read(path, **resize) for path in paths[start : start + BATCH]])
        scores, none_of_these = session.run(["scores", "none_of_these"], {"pixels": pixels})
        for row, rejected in zip(scores, none_of_these, strict=True):
            yield None if rejected else labels[row.argmax()], float(row.max())


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    file, *paths = sys.argv[1:]
    for path, (label, score) in zip(paths, classify(file, paths), strict=True):
        print(f"{path}\t{label or ''}\t{score:.4f}")
