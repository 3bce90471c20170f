"""The one way in which the broker and the store connect to Redis."""

from typing import Any

import redis
from redis.exceptions import MasterDownError, ReadOnlyError

from clipshift.service import redis_url
from clipshift.service.errors import SetupError

SOCKET_TIMEOUT = 10  # far above the longest blocking read


class _FollowingFailover(redis.Redis):
    """After a failover the address leads to the new primary, but open connections do not."""

    def execute_command(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().execute_command(*arguments, **options)
        except ReadOnlyError, MasterDownError:
            self.connection_pool.disconnect(inuse_connections=False)
            return super().execute_command(*arguments, **options)


def connect(url: str, timeout: float | None = None) -> Any:
    """Repeats only a command that a replica refused, since one that timed out may have happened.

    Typed loosely because redis-py's annotations cover its sync and async clients at once.
    """
    try:
        client = _FollowingFailover.from_url(
            redis_url.normalised(url),
            protocol=2,
            socket_timeout=timeout or SOCKET_TIMEOUT,
            socket_connect_timeout=2,
        )
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # refuses unknown options
    except TypeError, ValueError:
        # Without the cause, which quotes the URL and so perhaps a password.
        raise SetupError(f"Cannot use the Redis URL. Give it as {redis_url.FORM}.") from None
    return client
