"""The HTTP server, with deadlines for all that a client can leave undone outside a request.

uvicorn has only one, for silence between requests, and any byte cancels it.
"""

import asyncio
import math
import os
import sys
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from clipshift.service import limits
from clipshift.service.settings import Settings

KEEP_ALIVE = 75  # seconds; above a load balancer's usual 60, so that it closes first
SHUTDOWN_GRACE = 5.0  # seconds in all for which a server that is stopping waits for one client
IDLE_IN_A_CROWD = 1.0  # seconds, once connections take most of the file descriptors
TICK = 0.5
HEAD_BYTES = limits.MB


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        super().__init__(_Config(app, settings))


class _Config(uvicorn.Config):
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        super().__init__(
            app,
            http=_Connection,
            ws="none",
            log_config=None,
            access_log=False,
            timeout_keep_alive=KEEP_ALIVE,
        )
        self.client_timeout = settings.client_timeout
        self.crowd = math.inf if sys.platform == "win32" else 0.75 * os.sysconf("SC_OPEN_MAX")


class _Connection(HttpToolsProtocol):
    config: _Config

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._head_due = math.inf  # when the next request's headers must be complete
        self._idle_since = 0.0
        self._head_bytes: int | None = None  # while they are arriving
        self._unsent, self._reader_lag = 0, 0.0
        self._grace: float | None = None  # once the server is stopping

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(TICK, self._tick)
        self._await_head(self.config.client_timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > HEAD_BYTES:
                self.transport.abort()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0
        if self._head_due < math.inf:  # or else it is queued behind a request in progress
            self._head_due = min(self._head_due, self.loop.time() + self.config.client_timeout)

    def on_headers_complete(self) -> None:
        self._head_due, self._head_bytes = math.inf, None
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            # The rest of a refused body is read and dropped, so that its sender sees the refusal.
            self._await_head(self.config.client_timeout if self._is_sending else KEEP_ALIVE)
        super().on_response_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self.cycle.response_complete:
            self._await_head(KEEP_ALIVE)

    def shutdown(self) -> None:
        super().shutdown()
        self._grace = SHUTDOWN_GRACE

    @property
    def _is_sending(self) -> bool:
        return self.cycle is not None and self.cycle.more_body

    @property
    def _is_idle_too_long(self) -> bool:
        if self._head_due < math.inf and len(self.connections) > self.config.crowd:
            return self.loop.time() > self._idle_since + IDLE_IN_A_CROWD
        return self.loop.time() > self._head_due

    def _await_head(self, seconds: float) -> None:
        self._idle_since = self.loop.time()
        self._head_due = self._idle_since + seconds

    def _tick(self) -> None:
        self._timer = self.loop.call_later(TICK, self._tick)
        unsent = self.transport.get_write_buffer_size()
        earned = max(0, self._unsent - unsent) / limits.SLOWEST_BYTES_PER_SECOND
        self._reader_lag = max(0, self._reader_lag + TICK - earned) if unsent else 0
        self._unsent = unsent
        if self._grace is not None and (unsent or self._is_sending):
            self._grace -= TICK
        out_of_grace = self._grace is not None and self._grace < 0
        if out_of_grace or self._reader_lag > self.config.client_timeout:
            self.transport.abort()
        elif self._is_idle_too_long:
            self.transport.close()  # after sending what is left of a reply
