"""Where the benchmarks find the public image sets."""

import os
import sys
from pathlib import Path


def data_folder() -> Path:
    if not (folder := os.environ.get("CLIPSHIFT_TEST_DATA")):
        sys.exit("Set CLIPSHIFT_TEST_DATA to the folder of data sets. See docs/accuracy.md.")
    return Path(folder)
