"""Frozen CLIP and its companion. This package is the only code that touches open_clip."""

from clipshift.adapters.encoders.companion import Companion, download_companion, load_companion
from clipshift.adapters.encoders.loading import Backbone, load_backbone
from clipshift.adapters.encoders.text_tower import Prompts, Row, slot

__all__ = [
    "Backbone",
    "Companion",
    "Prompts",
    "Row",
    "download_companion",
    "load_backbone",
    "load_companion",
    "slot",
]
