"""Frozen CLIP. This package is the only code that touches open_clip."""

from adapters.backbone.loading import Backbone, load_backbone
from adapters.backbone.text_tower import Prompts, Row, slot

__all__ = ["Backbone", "Prompts", "Row", "load_backbone", "slot"]
