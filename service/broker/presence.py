"""Which workers are alive, as Redis knows it.

A heartbeat alone cannot tell a dead worker from a busy one: a long call into a library holds the
interpreter's lock, and a large commit holds up Redis. So each worker also keeps a connection open,
which needs no attention and which the operating system closes when the process dies.
"""

import contextlib
from typing import Any

from redis.exceptions import NoPermissionError

WORKERS = "clipshift:workers"
SILENCE = 6.0  # seconds without a heartbeat, after which others take over a worker's duties
SILENCE_WHILE_CONNECTED = 20.0  # the same for one that may be busy, or else is paused or cut off
FAREWELL = 1.0  # an API that saw no worker would give up on the replies just sent

# Allowed when Redis is full, since only live workers can empty the queue.
_ANNOUNCE = """#!lua flags=allow-oom
redis.call('SADD', KEYS[1], ARGV[1])
redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])
redis.call('SET', KEYS[3], '', 'PX', ARGV[4])
"""


def _info_key(worker: str) -> str:
    return f"{WORKERS}:{worker}"  # also the name of its channel


def _beat_key(worker: str) -> str:
    return f"{WORKERS}:{worker}:beat"


class Presence:
    def __init__(self, redis: Any) -> None:
        self._redis, self._subscription = redis, redis.pubsub()

    def announce(self, worker: str, info: bytes) -> None:
        keys = WORKERS, _info_key(worker), _beat_key(worker)
        lifetimes = round(1000 * SILENCE_WHILE_CONNECTED), round(1000 * SILENCE)
        self._redis.eval(_ANNOUNCE, len(keys), *keys, worker, info, *lifetimes)
        if not self._connected(worker):
            self._subscription.reset()
            self._subscription.subscribe(_info_key(worker))

    def retire(self, worker: str) -> None:
        self._redis.pexpire(_info_key(worker), round(1000 * FAREWELL))

    def workers(self) -> dict[str, bytes]:
        self._redis.srem(WORKERS, "")  # a write, since a replica's list of workers is of no use
        alive = {}
        for worker in map(bytes.decode, self._redis.smembers(WORKERS)):
            info, beat = self._redis.mget(_info_key(worker), _beat_key(worker))
            if info is None:
                self._redis.srem(WORKERS, worker)
            elif beat is not None or self._connected(worker):
                alive[worker] = info
        return alive

    def _connected(self, worker: str) -> bool:
        with contextlib.suppress(NoPermissionError):  # without channels, heartbeats must do
            return bool(self._redis.pubsub_numsub(_info_key(worker))[0][1])
        return False

    def close(self) -> None:
        self._subscription.close()
