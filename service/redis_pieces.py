"""Large values in Redis, as lists of pieces.

Redis takes no value above 512 MB, and answers nobody else while it copies a large one.
"""

import uuid
from typing import Any

from redis import RedisError

from clipshift.service.limits import MB

PIECE_BYTES = 16 * MB
LIFETIME = 3600  # seconds, so that what a dead process uploaded does not stay

_APPEND = "redis.call('RPUSH', KEYS[1], ARGV[1]); redis.call('EXPIRE', KEYS[1], ARGV[2])"


def is_large(size: int) -> bool:
    return size > PIECE_BYTES


def upload(redis: Any, value: bytes) -> str:
    """The key of a new list, which expires unless it is made to persist."""
    key, starts = f"clipshift:pieces:{uuid.uuid4().hex}", range(0, len(value), PIECE_BYTES)
    try:
        for start in starts:
            redis.eval(_APPEND, 1, key, value[start : start + PIECE_BYTES], LIFETIME)
        if redis.llen(key) != len(starts):
            raise RedisError("it lost part of an upload, as in a restart")
    except RedisError:
        redis.unlink(key)  # Redis may be full, and of this very list
        raise
    return key


def download(redis: Any, key: str | bytes) -> bytes | None:
    """None if the list is deleted before it has been read."""
    pieces = [redis.lindex(key, index) for index in range(redis.llen(key))]
    return b"".join(pieces) if pieces and all(pieces) else None
