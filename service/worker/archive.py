"""Images' features on disk, for programs that read the same files again and again."""

import diskcache

from clipshift.service.limits import MB
from clipshift.service.settings import Settings

SIZE = 4096 * MB  # a million images or so; the oldest give way


def open_archive(settings: Settings) -> diskcache.Cache:
    """It holds only bytes, which the library stores as they are and never pickles."""
    (folder := settings.cache_dir / "features").mkdir(mode=0o700, parents=True, exist_ok=True)
    return diskcache.Cache(folder, size_limit=SIZE)
