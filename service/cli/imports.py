"""The slow imports, for a command that runs a model in its own process."""

import gc
import sys
from importlib import import_module

ENGINE = "clipshift._in_process"  # which brings in torch, OpenVINO, the worker and the API


def import_engine() -> None:
    """Hidden from the collector, which would spend over a second on them, now and at exit."""
    if ENGINE in sys.modules:
        return
    gc.disable()
    try:
        import_module(ENGINE)
    finally:
        gc.freeze()
        gc.enable()
