"""Every way in which a request, or one image of it, can fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from clipshift.adapters.errors import InvalidSnapshot, InvalidTask, ModelError, SnapshotMismatch

Code = Literal[
    "malformed_request",
    "unauthorized",
    "forbidden",
    "not_found",
    "task_not_found",
    "snapshot_not_found",
    "image_not_found",
    "label_not_found",
    "method_not_allowed",
    "upload_too_slow",
    "task_exists",
    "snapshot_exists",
    "snapshot_mismatch",
    "model_unavailable",
    "limit_reached",
    "image_gone",
    "request_too_large",
    "image_too_large",
    "unsupported_media_type",
    "invalid_request",
    "invalid_snapshot",
    "invalid_image",
    "truncated_image",
    "overloaded",
    "internal_error",
    "worker_crashed",
    "unavailable",
    "timeout",
]

_CODES_BY_STATUS: dict[int, tuple[Code, ...]] = {
    400: ("malformed_request",),
    401: ("unauthorized",),
    403: ("forbidden",),
    404: (
        "not_found",
        "task_not_found",
        "snapshot_not_found",
        "image_not_found",
        "label_not_found",
    ),
    405: ("method_not_allowed",),
    408: ("upload_too_slow",),
    409: (
        "task_exists",
        "snapshot_exists",
        "snapshot_mismatch",
        "model_unavailable",
        "limit_reached",
    ),
    410: ("image_gone",),
    413: ("request_too_large", "image_too_large"),
    415: ("unsupported_media_type",),
    422: ("invalid_request", "invalid_snapshot", "invalid_image", "truncated_image"),
    429: ("overloaded",),
    500: ("internal_error",),
    503: ("unavailable", "worker_crashed"),
    504: ("timeout",),
}
STATUS = {code: status for status, codes in _CODES_BY_STATUS.items() for code in codes}
RETRYABLE = (408, 429, 503, 504)


class ServiceError(Exception):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code, self.message, self.status = code, message, STATUS[code]


class SetupError(Exception):
    """The operator must change something before the command can run."""


_CODES_BY_KIND: dict[type[Exception], Code] = {
    InvalidTask: "invalid_request",
    InvalidSnapshot: "invalid_snapshot",
    SnapshotMismatch: "snapshot_mismatch",
    ModelError: "model_unavailable",
}
REFUSALS = tuple(_CODES_BY_KIND)  # what the maths raises, in words meant for the user


def as_service_error(refusal: Exception) -> ServiceError:
    return ServiceError(_CODES_BY_KIND[type(refusal)], str(refusal))


def code_for(status: int) -> Code:
    return _CODES_BY_STATUS.get(status, _CODES_BY_STATUS[400])[0]


@contextmanager
def unavailable_on(kind: type[Exception], what: str) -> Iterator[None]:
    """Turn a back end's failure into an error that callers may retry. Also a decorator."""
    try:
        yield
    except kind as error:
        raise ServiceError("unavailable", f"The {what} is unavailable: {error}") from error
