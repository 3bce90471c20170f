"""Hands back memory that loading a model needed and serving it does not."""

import ctypes
import gc
import mmap
import sys


def release_heap() -> None:
    """glibc keeps what was freed: 0.2 GB after reading SigLIP2's tokenizer alone."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        gc.collect()
        trim(0)


def release_pages(file: mmap.mmap) -> None:
    """Any that are needed after all are read again."""
    if sys.platform != "win32":
        file.madvise(mmap.MADV_DONTNEED)
