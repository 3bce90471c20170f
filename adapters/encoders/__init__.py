"""Frozen CLIP and its companion. This package is the only code that touches open_clip."""

from huggingface_hub import constants

from clipshift.adapters.encoders.companion import Companion, download_companion, load_companion
from clipshift.adapters.encoders.loading import Backbone, load_backbone
from clipshift.adapters.encoders.text_tower import Prompts, Row, slot

# Behind a mirror, people set this to decades. A socket that is to wait over 24 days raises instead.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)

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
