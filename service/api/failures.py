"""Every failure, whoever raised it, as `{"error": {"code", "message"}}`."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from msgspec import json
from starlette.exceptions import HTTPException

from clipshift.service.api import metrics
from clipshift.service.api.schema import Problem
from clipshift.service.errors import RETRYABLE, ServiceError, code_for
from clipshift.service.spec import describe_invalid


def problem(error: ServiceError) -> Problem:
    metrics.ERRORS.labels(error.code).inc()
    return Problem(code=error.code, message=error.message.encode(errors="replace").decode())


def error_response(error: ServiceError) -> Response:
    headers = {"Retry-After": "1"} if error.status in RETRYABLE else {}
    if error.code == "unauthorized":
        headers["WWW-Authenticate"] = "Bearer"
    if error.code == "upload_too_slow":
        headers["Connection"] = "close"
    body = json.encode({"error": problem(error)})
    return Response(body, error.status, headers, "application/json")


def handle_failures(app: FastAPI) -> None:
    @app.exception_handler(ServiceError)
    async def refused(_: Request, error: ServiceError) -> Response:
        return error_response(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        return error_response(describe_invalid(list(error.errors())))

    @app.exception_handler(HTTPException)
    async def from_framework(_: Request, error: HTTPException) -> Response:
        hint = ". /docs lists the routes." if error.status_code in (404, 405) else ""
        response = error_response(ServiceError(code_for(error.status_code), error.detail + hint))
        response.headers.update(error.headers or {})
        return response
