"""The requests that every method of a task is made of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clipshift._connection import Connection
    from clipshift._images import File


class Handle:
    def __init__(self, connection: Connection, id: str) -> None:
        self._connection, self.id = connection, id

    def __repr__(self) -> str:
        return f"Task({self.id!r})"

    def _ask(self, method: str, *path: str, **options: Any) -> Any:
        return self._connection.json(method, "tasks", self.id, *path, **options)

    def _upload(
        self, path: Sequence[str], batch: Sequence[File], fields: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """The reply's result for each file that could be read, and a failure for each other."""
        readable = [file for file in batch if not file.error]
        files = [("images", (file.name or "image", file.content)) for file in readable]
        reply = self._connection.json("POST", *path, data=fields, files=files) if files else {}
        results = iter(reply.get("results", []))
        return [
            file.failure() if file.error else next(results) | {"filename": file.name}
            for file in batch
        ]


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
