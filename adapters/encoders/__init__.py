"""Frozen CLIP. This package is the only code that touches open_clip."""

from clipshift.adapters.encoders.companion import Companion, load_companion
from clipshift.adapters.encoders.loading import Backbone, load_backbone
from clipshift.adapters.encoders.text_tower import Prompts, Row, slot

__all__ = ["Backbone", "Companion", "Prompts", "Row", "load_backbone", "load_companion", "slot"]
