"""The service's own API and worker, run in threads and called with no socket in between."""

import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import httpx
from anyio.from_thread import start_blocking_portal

from clipshift._connection import Connection
from clipshift._images import StrPath
from clipshift.errors import invalid, translated
from clipshift.service.api.app import create_app
from clipshift.service.backends import open_backends
from clipshift.service.settings import Settings, load_settings
from clipshift.service.worker.archive import open_archive
from clipshift.service.worker.engine import Engine
from clipshift.service.worker.loop import Worker
from clipshift.service.worker.models import load_models

WEEK = 7 * 86_400  # no call times out: its caller can see that the process is alive


def to_engine(
    model: str | Sequence[str] | None, data_dir: StrPath | None, device: str | None, archived: bool
) -> Connection:
    if not isinstance(data_dir, str | os.PathLike | None):
        raise invalid("data_dir must be the path of a folder, or None.")
    with translated():
        settings = load_settings(model=model, device=device, request_timeout=WEEK)
        # A server's variables may be set in this environment, and must not lead here to its tasks.
        own = dict.fromkeys(("api_key", "classify_key", "metrics_key"), ())
        folder = data_dir and Path(data_dir).expanduser()
        places = {"redis_url": None, "store_url": None, "data_dir": folder or None}
        transport = _Transport(settings.model_copy(update=own | places), archived)
    http = httpx.Client(base_url="http://localhost", transport=transport, trust_env=False)
    return Connection(http, patience=WEEK)


class _Transport(httpx.BaseTransport):
    def __init__(self, settings: Settings, archived: bool) -> None:
        with ExitStack() as stack:
            records, broker = stack.enter_context(open_backends(settings))
            archive = stack.enter_context(open_archive(settings)) if archived else None
            engine = Engine(settings, load_models(settings, records), records, broker, archive)
            worker = Worker(engine, supervised=False)
            worker.start()
            stack.callback(worker.stop)
            recognises = engine.recognises if archived else None
            app = create_app(settings, records, broker, [worker.metrics], recognises)
            self._asgi = httpx.ASGITransport(app)
            self._portal = stack.enter_context(start_blocking_portal())
            self._stack = stack.pop_all()
        self._finalizer = weakref.finalize(self, _abandon, self._stack)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        reply = self._portal.start_task_soon(self._answer, request)
        try:
            return reply.result()
        finally:
            reply.cancel()  # after Ctrl-C

    async def _answer(self, request: httpx.Request) -> httpx.Response:
        response = await self._asgi.handle_async_request(request)
        content = await response.aread()
        return httpx.Response(response.status_code, headers=response.headers, content=content)

    def close(self) -> None:
        self._finalizer.detach()
        self._stack.close()


def _abandon(stack: ExitStack) -> None:
    """For an engine that was never closed. The collector may call it in one of its own threads."""
    if threading.current_thread() is threading.main_thread():
        stack.close()
    else:
        threading.Thread(target=stack.close).start()
