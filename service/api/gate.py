"""What happens around every request: its id, access, limits on its body, metrics and the log."""

import logging
import re
import time
import uuid
from http import HTTPMethod

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clipshift.service.api import metrics
from clipshift.service.api.access import check_access
from clipshift.service.api.bodies import Bodies
from clipshift.service.api.failures import error_response
from clipshift.service.errors import ServiceError, code_for
from clipshift.service.settings import Settings

logger = logging.getLogger("clipshift.access")

_PROBES = ("/healthz", "/readyz", "/metrics")
_CURL_DEFAULT = "application/x-www-form-urlencoded"
CALLER_GONE = 499


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app, self.settings = app, settings
        self.bodies = Bodies(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, started, status = Headers(scope=scope), time.perf_counter(), CALLER_GONE
        request_id = headers.get("x-request-id", "")
        if not re.fullmatch(r"[\w.-]{1,64}", request_id, re.ASCII):
            request_id = uuid.uuid4().hex

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(
                    {"X-Request-Id": request_id, "X-Content-Type-Options": "nosniff"}
                )
            await send(message)

        # No route takes this kind of form, but it is how `curl -d` labels JSON.
        if headers.get("content-type", _CURL_DEFAULT) == _CURL_DEFAULT:
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        body = self.bodies.open(scope["path"], receive)
        try:
            check_access(self.settings, scope["path"], headers)
            body.declare(int(headers.get("content-length", 0)))
            await self.app(scope, body.receive, send_with_id)
        except ClientDisconnect:
            pass
        except Exception as error:
            await error_response(_explained(error, request_id))(scope, receive, send_with_id)
        finally:
            body.close()
            _record(scope, status, time.perf_counter() - started, request_id)
        return None


def _explained(error: Exception, request_id: str) -> ServiceError:
    if isinstance(error, ServiceError):
        return error
    if isinstance(error, HTTPException):
        return ServiceError(code_for(error.status_code), error.detail)
    logger.error("request failed", exc_info=error, extra={"request_id": request_id})
    return ServiceError("internal_error", f"The server failed. See {request_id} in its log.")


def _record(scope: Scope, status: int, seconds: float, request_id: str) -> None:
    route = getattr(scope.get("route"), "path", "other")
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    metrics.REQUESTS.labels(method, route, status).inc()
    metrics.REQUEST_SECONDS.labels(route).observe(seconds)
    fields = {
        "method": method,
        "path": scope["path"],
        "status": status,
        "seconds": round(seconds, 4),
    }
    level = logging.DEBUG if route in _PROBES else logging.INFO
    logger.log(level, "request", extra=fields | {"request_id": request_id})
