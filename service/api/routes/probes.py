from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.concurrency import run_in_threadpool

from clipshift.service.api.backend import Calling
from clipshift.service.api.schema import Health, Readiness

# Served by workers as well, on a port of their own.
process_router = APIRouter(tags=["operations"])
router = APIRouter(tags=["operations"])

_TEXT = {"content": {"text/plain": {"schema": {"type": "string"}}}}


@process_router.get("/healthz")
async def alive() -> Health:
    """This process is alive. One whose worker hangs exits."""
    return {"status": "ok"}


@process_router.get("/metrics", response_class=Response, responses={200: _TEXT})
def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    text = b"".join(map(generate_latest, request.app.state.collectors))
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@router.get("/readyz")
async def ready(call: Calling) -> Readiness:
    """A worker is answering, and the store can be written, unless it is only full."""
    workers = await call.backend.workers()
    await run_in_threadpool(call.records.store.ping)
    return {"status": "ok", "workers": len(workers)}
