"""The memory head: a correction to CLIP's logits, fitted on the images seen so far."""

from adapters.memory.fitting import Fit, fit
from adapters.memory.head import Head
from adapters.memory.text import Text

__all__ = ["Fit", "Head", "Text", "fit"]
