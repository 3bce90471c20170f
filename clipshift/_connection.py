"""Requests to the HTTP API, wherever it runs, with failures as errors."""

import logging
from typing import Any
from urllib.parse import quote

import httpx
import tenacity
from msgspec import json

from clipshift.errors import AccessDenied, Error, Unavailable, error_for, invalid
from clipshift.service.errors import code_for

logger = logging.getLogger("clipshift")


class Connection:
    def __init__(self, http: httpx.Client, patience: float) -> None:
        self._http, self._patience, self.url = http, patience, str(http.base_url)

    def request(
        self, method: str, *path: str, body: object = None, **options: Any
    ) -> httpx.Response:
        """The successful response. `body` is sent as JSON."""
        if body is not None:
            options |= {"content": _as_json(body), "headers": {"Content-Type": "application/json"}}
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_busy),
            wait=tenacity.wait_exponential_jitter(max=10),
            stop=tenacity.stop_after_delay(self._patience),
            before_sleep=_mention_waiting,
            reraise=True,
        )
        return retrying(self._send, method, "/".join(map(_segment, path)), options)

    def json(self, method: str, *path: str, **options: Any) -> Any:
        response = self.request(method, *path, **options)
        try:
            return response.json()
        except ValueError as error:
            raise invalid(f"{self.url} does not answer like clipshift. Check the URL.") from error

    def close(self) -> None:
        self._http.close()

    def _send(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
        if self._http.is_closed:
            raise invalid("This client has been closed. Make another.")
        try:
            response = self._http.request(method, path, **options)
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
            message = (
                f"No answer from {self.url} ({cause}). Check the URL and that the server runs."
            )
            raise Unavailable("timeout", message) from error
        if not response.is_success:
            raise self._failure(response)
        return response

    def _failure(self, response: httpx.Response) -> Error:
        if response.status_code == 401:
            return AccessDenied(
                "unauthorized", "The server needs a key, and has not got a valid one."
            )
        try:
            problem = response.json()["error"]
            return error_for(problem["code"], problem["message"])
        except ValueError, LookupError, TypeError:  # a proxy spoke, or some other server
            status = 503 if response.status_code == 502 else response.status_code
            advice = "" if status >= 429 else " Check the URL."
            said = f"{response.status_code} {response.reason_phrase}"
            return error_for(code_for(status), f"{self.url} answered {said}.{advice}")


def to_server(url: str, key: str | None, timeout: float, patience: float) -> Connection:
    if not isinstance(url, str) or not url.startswith(("http://", "https://")):
        raise invalid("The URL must begin with http:// or https://, as in http://127.0.0.1:8000.")
    if key is not None and not (isinstance(key, str) and key.strip().isprintable()):
        raise invalid("The key must be one line of text.")
    headers = {b"Authorization": f"Bearer {key.strip()}".encode()} if key else {}
    try:
        http = httpx.Client(
            base_url=url, headers=headers, timeout=httpx.Timeout(timeout, connect=10)
        )
    except httpx.InvalidURL as error:
        raise invalid(f"The URL is not valid: {error}") from error
    return Connection(http, patience)


def _segment(name: str) -> str:
    if not isinstance(name, str) or not name.strip(".") or "/" in name:
        raise invalid(f"{name!r} is not the name of a task, a snapshot or an image.")
    return quote(name, safe="", errors="replace")


def _as_json(body: object) -> bytes:
    def plainly(value: Any) -> Any:
        if hasattr(value, "tolist"):  # from NumPy or pandas
            return value.tolist()
        if isinstance(value, type({}.keys()) | type({}.values())):
            return list(value)
        raise TypeError(f"a {type(value).__name__} cannot be sent")

    try:
        return json.encode(body, enc_hook=plainly)
    except (TypeError, ValueError) as error:
        raise invalid(f"Give only text, numbers, lists and dicts: {error}.") from error


def _is_busy(error: BaseException) -> bool:
    return isinstance(error, Error) and error.status in (429, 503)


def _mention_waiting(attempt: tenacity.RetryCallState) -> None:
    if attempt.attempt_number == 1 and attempt.outcome:
        logger.warning("Waiting for the server: %s", attempt.outcome.exception())
