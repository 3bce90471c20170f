"""Wires back ends, a worker and an HTTP server into a running process."""

import atexit
import gc
import logging
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fastapi import FastAPI
from pythonjsonlogger.json import JsonFormatter

from clipshift.service.api.access import require_key_beyond_loopback
from clipshift.service.api.app import create_app, create_probe_app
from clipshift.service.api.server import Server
from clipshift.service.backends import open_backends
from clipshift.service.broker import Broker
from clipshift.service.cli.imports import import_engine
from clipshift.service.errors import SetupError
from clipshift.service.settings import Settings
from clipshift.service.store import Records

if TYPE_CHECKING:
    from clipshift.service.worker.loop import Worker

logger = logging.getLogger("clipshift")


def run_both(settings: Settings) -> None:
    with (
        _process(settings, settings.port) as (listener, records, broker),
        _worker(settings, records, broker) as worker,
    ):
        _serve(create_app(settings, records, broker, [worker.metrics]), settings, listener)


def run_api(settings: Settings) -> None:
    _require_redis(settings)
    with _process(settings, settings.port) as (listener, records, broker):
        _serve(create_app(settings, records, broker), settings, listener)


def run_worker(settings: Settings) -> None:
    _require_redis(settings)
    with (
        _process(settings, settings.metrics_port) as (listener, records, broker),
        _worker(settings, records, broker) as worker,
    ):
        _serve(create_probe_app(settings, [worker.metrics]), settings, listener)


def _require_redis(settings: Settings) -> None:
    if not settings.redis_url:
        raise SetupError("This command needs --redis-url. Without Redis, use `clipshift serve`.")


@contextmanager
def _process(settings: Settings, port: int) -> Iterator[tuple[socket.socket, Records, Broker]]:
    """Everything that can be wrong with the set-up fails here, before a model loads."""
    require_key_beyond_loopback(settings)
    _log_as_json(settings.log_level)
    # uvicorn drains on SIGTERM and then raises it again, which must still unwind the worker.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _bind(settings.host, port) as listener, open_backends(settings) as (records, broker):
        yield listener, records, broker


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        message = f"Cannot listen on {host}:{port} ({error.strerror}). Choose another port."
        raise SetupError(message) from error
    return listener


@contextmanager
def _worker(settings: Settings, records: Records, broker: Broker) -> Iterator[Worker]:
    logger.info("loading %s", ", ".join(settings.model))
    import_engine()
    from clipshift.service.worker.engine import Engine
    from clipshift.service.worker.loop import Worker
    from clipshift.service.worker.models import load_models

    worker = Worker(Engine(settings, load_models(settings, records), records, broker))
    worker.start()
    try:
        yield worker
    finally:
        worker.stop()


def _serve(app: FastAPI, settings: Settings, listener: socket.socket) -> None:
    logger.info("listening on http://%s:%d", *listener.getsockname()[:2])
    gc.freeze()  # or each full collection stalls all requests while it walks torch's modules
    atexit.register(gc.unfreeze)  # or Triton, which tracing imports, logs its objects as leaked
    Server(app, settings).run([listener])


def _log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    names = {"levelname": "level", "name": "logger"}
    handler.setFormatter(JsonFormatter([*names, "message"], rename_fields=names, timestamp=True))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("clipshift").setLevel(level.upper())
