"""`clipshift serve`, and its halves `api` and `worker`."""

from pathlib import Path
from typing import Annotated

from clipshift.service.cli.common import Device, Models, option
from clipshift.service.settings import load_settings

Host = Annotated[
    str | None,
    option("host", "Any address but loopback needs CLIPSHIFT_API_KEY.", show_default="127.0.0.1"),
]
Port = Annotated[int | None, option("port", "The API's port.", show_default="8000")]
RedisUrl = Annotated[str | None, option("redis-url", "Redis for the queue, and for the store.")]
StoreUrl = Annotated[str | None, option("store-url", "A second Redis, for the store alone.")]


def serve(
    host: Host = None,
    port: Port = None,
    model: Models = None,
    device: Device = None,
    data_dir: Annotated[Path | None, option("data-dir", "Where SQLite keeps the tasks.")] = None,
    redis_url: RedisUrl = None,
    store_url: StoreUrl = None,
) -> None:
    """Run the API and a worker in one process."""
    settings = load_settings(**locals())
    from clipshift.service.cli import processes

    processes.run_both(settings)


def api(
    host: Host = None, port: Port = None, redis_url: RedisUrl = None, store_url: StoreUrl = None
) -> None:
    """Run the API alone, for workers that share its Redis."""
    settings = load_settings(**locals())
    from clipshift.service.cli import processes

    processes.run_api(settings)


def worker(
    host: Host = None,
    metrics_port: Annotated[
        int | None, option("metrics-port", "For /metrics and /healthz.", show_default="9101")
    ] = None,
    model: Models = None,
    device: Device = None,
    redis_url: RedisUrl = None,
    store_url: StoreUrl = None,
) -> None:
    """Run a worker alone, for APIs that share its Redis."""
    settings = load_settings(**locals())
    from clipshift.service.cli import processes

    processes.run_worker(settings)
