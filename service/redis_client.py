"""The one way in which the broker and the store connect to Redis."""

from typing import Any

import redis

from clipshift.service.errors import SetupError

SOCKET_TIMEOUT = 10  # far above the longest blocking read


def connect(url: str) -> Any:
    """Never retries a command, since a write that timed out may have happened.

    Typed loosely because redis-py's annotations cover its sync and async clients at once.
    """
    try:
        return redis.Redis.from_url(
            url, protocol=2, socket_timeout=SOCKET_TIMEOUT, socket_connect_timeout=2
        )
    except ValueError as error:
        raise SetupError(f"Cannot use the Redis URL: {error}") from error
