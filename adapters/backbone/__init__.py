"""Frozen CLIP. This package is the only code that touches open_clip."""

from adapters.backbone.loading import Backbone, load_backbone
from adapters.backbone.text_tower import Pause, Prompts, Row, never_pause, slot

__all__ = ["Backbone", "Pause", "Prompts", "Row", "load_backbone", "never_pause", "slot"]
