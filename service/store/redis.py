"""The store on Redis: one hash of all heads, and one hash per task and shelf."""

from collections.abc import Iterable

from redis import RedisError

from clipshift.service.errors import unavailable_on
from clipshift.service.redis_client import connect
from clipshift.service.store.base import FORMAT, Shelf, Writes, check_format

FORMAT_KEY = "clipshift:format"
HEADS = "clipshift:tasks"

# KEYS: the heads, then each shelf. ARGV: task, expected head, new head, then a shelf's place in
# KEYS, a key and a value for each write. An empty string stands for nothing. A full Redis refuses
# a script at its first write or never, so a commit is whole, and deleting a task always works.
_COMMIT = """
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return 0 end
if ARGV[3] == '' then
    redis.call('HDEL', KEYS[1], ARGV[1])
    redis.call('DEL', unpack(KEYS, 2))
    return 1
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
for i = 4, #ARGV, 3 do
    local shelf = KEYS[tonumber(ARGV[i])]
    if ARGV[i + 2] == '' then
        redis.call('HDEL', shelf, ARGV[i + 1])
    else
        redis.call('HSET', shelf, ARGV[i + 1], ARGV[i + 2])
    end
end
return 1
"""
_PLACES = {shelf: place for place, shelf in enumerate(Shelf, start=2)}

_guarded = unavailable_on(RedisError, "store")


def _key(task: str, shelf: Shelf) -> str:
    return f"clipshift:task:{task}:{shelf}"


class RedisStore:
    @_guarded
    def __init__(self, url: str) -> None:
        self._redis = connect(url)
        self._commit = self._redis.register_script(_COMMIT)
        if found := self._redis.get(FORMAT_KEY):
            check_format(int(found))
        else:
            self._redis.set(FORMAT_KEY, FORMAT, nx=True)

    @_guarded
    def heads(self) -> dict[str, bytes]:
        return {task.decode(): head for task, head in self._redis.hgetall(HEADS).items()}

    @_guarded
    def head(self, task: str) -> bytes | None:
        return self._redis.hget(HEADS, task)

    @_guarded
    def keys(self, task: str, shelf: Shelf) -> list[str]:
        return [key.decode() for key in self._redis.hkeys(_key(task, shelf))]

    @_guarded
    def read(self, task: str, shelf: Shelf, keys: Iterable[str] | None = None) -> dict[str, bytes]:
        if keys is None:
            return {k.decode(): v for k, v in self._redis.hgetall(_key(task, shelf)).items()}
        keys = list(keys)
        values = self._redis.hmget(_key(task, shelf), keys) if keys else []
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    @_guarded
    def commit(self, task: str, expected: bytes | None, head: bytes | None, writes: Writes) -> bool:
        arguments: list[str | bytes | int] = [task, expected or b"", head or b""]
        for shelf, items in writes.items():
            for key, value in items.items():
                arguments += [_PLACES[shelf], key, value or b""]
        return bool(self._commit([HEADS, *(_key(task, shelf) for shelf in Shelf)], arguments))

    def close(self) -> None:
        self._redis.close()
