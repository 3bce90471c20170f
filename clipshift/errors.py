"""What the Python API raises. Each error has the HTTP API's `code`, `status` and `message`."""

from collections.abc import Iterator
from contextlib import contextmanager

from clipshift.service.errors import (
    REFUSALS,
    RETRYABLE,
    STATUS,
    Code,
    ServiceError,
    SetupError,
    as_service_error,
)


class Error(ServiceError):
    def __reduce__(self) -> tuple[type[Error], tuple[Code, str]]:
        return type(self), (self.code, self.message)  # so that it can cross to another process


class InvalidInput(Error, ValueError):
    """An argument or an image is wrong. Repeating the call will not help."""


class NotFound(Error, LookupError):
    """There is no such task, snapshot or image."""


class Conflict(Error):
    """The call does not suit what is stored, or which models are loaded."""


class AccessDenied(Error):
    """The key is missing or wrong, or may not do this."""


class Unavailable(Error):
    """The server is unreachable, busy or too slow. It is safe to try again."""


_KINDS: dict[int, type[Error]] = {
    **dict.fromkeys((401, 403), AccessDenied),
    **dict.fromkeys((404, 410), NotFound),
    409: Conflict,
    500: Error,
    **dict.fromkeys(RETRYABLE, Unavailable),
}


def error_for(code: Code, message: str) -> Error:
    return _KINDS.get(STATUS[code], InvalidInput)(code, message)


def invalid(message: str) -> Error:
    return InvalidInput("invalid_request", message)


@contextmanager
def translated() -> Iterator[None]:
    """Turns the refusals of code that runs in this process into these errors."""
    try:
        yield
    except ServiceError as error:
        raise error_for(error.code, error.message) from error
    except REFUSALS as error:
        refusal = as_service_error(error)
        raise error_for(refusal.code, refusal.message) from error
    except SetupError as error:
        raise invalid(str(error)) from error
    except OSError as error:
        raise invalid(f"Cannot use {error.filename}: {error.strerror}.") from error
