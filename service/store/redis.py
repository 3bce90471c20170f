"""The store on Redis: one hash of all records, and one hash per task and shelf.

A large value lies in a list of pieces. Its shelf then holds an empty string, and one more hash of
the task's names the list.
"""

import threading
from collections.abc import Iterable
from typing import NamedTuple

from redis import RedisError

from clipshift.service import redis_pieces
from clipshift.service.errors import unavailable_on
from clipshift.service.redis_client import connect
from clipshift.service.store.base import FORMAT, Shelf, Writes, is_outdated

FORMAT_KEY = "clipshift:format"
RECORDS = "clipshift:tasks"
LARGE_COMMIT_TIMEOUT = 120  # seconds

# KEYS: the records, the task's lists, each shelf. ARGV: task, expected and new record, then for
# each write a shelf's place in KEYS, a key, and either a value or the name of a list. An empty
# string stands for nothing. A full Redis refuses a script at its first write or never, so a commit
# is whole, and deleting a task always works.
_COMMIT = """
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return 0 end
if ARGV[3] == '' then
    redis.call('HDEL', KEYS[1], ARGV[1])
    for _, list in ipairs(redis.call('HVALS', KEYS[2])) do redis.call('DEL', list) end
    redis.call('DEL', unpack(KEYS, 2))
    return 1
end
for i = 7, #ARGV, 4 do
    if ARGV[i] ~= '' and redis.call('EXISTS', ARGV[i]) == 0 then
        return redis.error_reply('ERR it lost an upload, as in a restart')
    end
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
for i = 4, #ARGV, 4 do
    local shelf, key, value, list = KEYS[tonumber(ARGV[i])], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
    local field = shelf .. '/' .. key
    local old = redis.call('HGET', KEYS[2], field)
    if old then
        redis.call('DEL', old)
        redis.call('HDEL', KEYS[2], field)
    end
    if list ~= '' then
        redis.call('PERSIST', list)
        redis.call('HSET', KEYS[2], field, list)
    end
    if value == '' and list == '' then
        redis.call('HDEL', shelf, key)
    else
        redis.call('HSET', shelf, key, value)
    end
end
return 1
"""
_PLACES = {shelf: place for place, shelf in enumerate(Shelf, start=3)}
_LISTS = "lists"

_guarded = unavailable_on(RedisError, "store")


def _key(task: str, shelf: str) -> str:
    return f"clipshift:task:{task}:{shelf}"


class _Upload(NamedTuple):
    value: bytes
    name: str  # of its list


class _Conflicted(threading.local):
    """The large values of a thread's commit, kept after a conflict for its next attempt.

    Uploading takes longer than a busy task's record stays the same.
    """

    def __init__(self) -> None:
        self.uploads: dict[tuple[Shelf, str], _Upload] = {}


class RedisStore:
    @_guarded
    def __init__(self, url: str) -> None:
        self._redis, self._patient = connect(url), connect(url, LARGE_COMMIT_TIMEOUT)
        self._conflicted = _Conflicted()
        self._commit = self._redis.register_script(_COMMIT)
        if is_outdated(int(self._redis.get(FORMAT_KEY) or 0)):
            self._redis.set(FORMAT_KEY, FORMAT)

    @_guarded
    def ping(self) -> None:
        self._redis.hdel(RECORDS, "")  # a write that changes nothing

    @_guarded
    def records(self) -> dict[str, bytes]:
        return {task.decode(): record for task, record in self._redis.hgetall(RECORDS).items()}

    @_guarded
    def record(self, task: str) -> bytes | None:
        return self._redis.hget(RECORDS, task)

    @_guarded
    def keys(self, task: str, shelf: Shelf) -> list[str]:
        return [key.decode() for key in self._redis.hkeys(_key(task, shelf))]

    @_guarded
    def read(self, task: str, shelf: Shelf, keys: Iterable[str] | None = None) -> dict[str, bytes]:
        if keys is None:
            found = {k.decode(): v for k, v in self._redis.hgetall(_key(task, shelf)).items()}
        else:
            keys = list(keys)
            values = self._redis.hmget(_key(task, shelf), keys) if keys else []
            found = dict(zip(keys, values, strict=True))
        found |= {key: self._read_large(task, shelf, key) for key in found if found[key] == b""}
        return {key: value for key, value in found.items() if value}

    def _read_large(self, task: str, shelf: Shelf, key: str) -> bytes | None:
        lost = None
        while True:  # again if the value is replaced meanwhile
            with self._redis.pipeline() as both:
                both.hget(_key(task, shelf), key)
                both.hget(_key(task, _LISTS), f"{_key(task, shelf)}/{key}")
                value, name = both.execute()
            if name is None:
                return value
            if name == lost:
                raise RedisError(f"it has lost the key {name.decode()}")
            if value := redis_pieces.download(self._redis, name):
                return value
            lost = name

    @_guarded
    def commit(
        self, task: str, expected: bytes | None, record: bytes | None, writes: Writes
    ) -> bool:
        uploads = self._upload_large(writes)
        arguments: list[str | bytes | int] = [task, expected or b"", record or b""]
        for shelf, items in writes.items():
            for key, value in items.items():
                if upload := uploads.get((shelf, key)):
                    arguments += [_PLACES[shelf], key, b"", upload.name]
                else:
                    arguments += [_PLACES[shelf], key, value or b"", ""]
        size = sum(len(argument) for argument in arguments if isinstance(argument, bytes))
        client = self._patient if redis_pieces.is_large(size) else self._redis
        keys = [RECORDS, *(_key(task, shelf) for shelf in (_LISTS, *Shelf))]
        if not (committed := bool(self._commit(keys, arguments, client))):
            self._conflicted.uploads = uploads
        return committed

    def _upload_large(self, writes: Writes) -> dict[tuple[Shelf, str], _Upload]:
        uploads, self._conflicted.uploads = self._conflicted.uploads, {}
        large = {
            (shelf, key): value
            for shelf, items in writes.items()
            for key, value in items.items()
            if value and redis_pieces.is_large(len(value))
        }
        for place in [place for place in uploads if uploads[place].value != large.get(place)]:
            self._redis.unlink(uploads.pop(place).name)
        for place in large.keys() - uploads.keys():
            uploads[place] = _Upload(large[place], redis_pieces.upload(self._redis, large[place]))
        return uploads

    def close(self) -> None:
        self._redis.close()
        self._patient.close()
