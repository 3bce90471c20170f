"""What a worker keeps in memory about its tasks."""

import threading
from collections.abc import Collection, Hashable
from typing import Any

from cachetools import LRUCache


class TaskCache:
    """An LRU bounded in bytes, of values with `nbytes`, that can forget all about a task."""

    def __init__(self, budget: int) -> None:
        self._lock = threading.Lock()
        self._items: LRUCache[tuple[str, Hashable], tuple[Any, Hashable]] = LRUCache(
            budget, getsizeof=lambda item: item[0].nbytes
        )

    def get(self, task_id: str, key: Hashable, tag: Hashable = None) -> Any:
        """The value that was put with this very `tag`, or None."""
        with self._lock:
            value, found = self._items.get((task_id, key), (None, None))
        return value if found == tag else None

    def put(self, task_id: str, key: Hashable, value: Any, tag: Hashable = None) -> None:
        with self._lock:
            if value.nbytes <= self._items.maxsize:
                self._items[task_id, key] = value, tag

    def retain(self, task_ids: Collection[str]) -> None:
        with self._lock:
            for key in [key for key in self._items if key[0] not in task_ids]:
                del self._items[key]
