"""The CLI's line to a server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any
from urllib.parse import quote

import httpx
import tenacity

from clipshift.service.cli.common import InputError, load_settings, option, stderr
from clipshift.service.errors import ServiceError, code_for

DEFAULT_URL = "http://127.0.0.1:8000"
PATIENCE = 120  # seconds for which one request is repeated while the server is busy

Url = Annotated[str, option("url", "The server. Its key is read from CLIPSHIFT_API_KEY.")]


def task_path(task: str, *more: str) -> str:
    if unusable := [part for part in (task, *more) if not part.strip(".") or "/" in part]:
        raise InputError(f"{unusable[0]!r} is not the name of a task or a snapshot.")
    return "/".join(["/tasks", *(quote(part, safe="") for part in (task, *more))])


def _is_busy(error: BaseException) -> bool:
    return isinstance(error, ServiceError) and error.status in (429, 503)


def _mention_waiting(attempt: tenacity.RetryCallState) -> None:
    if attempt.attempt_number == 1 and attempt.outcome:
        stderr.print(f"Waiting for the server: {attempt.outcome.exception()}", soft_wrap=True)


class Remote:
    def __init__(self, client: httpx.Client) -> None:
        self._client, self.url = client, str(client.base_url)

    @tenacity.retry(
        retry=tenacity.retry_if_exception(_is_busy),
        wait=tenacity.wait_exponential_jitter(max=10),
        stop=tenacity.stop_after_delay(PATIENCE),
        before_sleep=_mention_waiting,
        reraise=True,
    )
    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """The successful response; any other outcome is a ServiceError."""
        try:
            response = self._client.request(method, path, **options)
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
            message = f"No answer from {self.url} ({cause}). Check --url and that the server runs."
            raise ServiceError("timeout", message) from error
        if not response.is_success:
            raise self._failure(response)
        return response

    def json(self, method: str, path: str, **options: Any) -> Any:
        response = self.request(method, path, **options)
        try:
            return response.json()
        except ValueError as error:
            raise InputError(f"{self.url} does not answer like clipshift. Check --url.") from error

    def _failure(self, response: httpx.Response) -> ServiceError:
        if response.status_code == 401:
            return ServiceError("unauthorized", "Set CLIPSHIFT_API_KEY to a key of this server.")
        try:
            problem = response.json()["error"]
            return ServiceError(problem["code"], problem["message"])
        except (ValueError, LookupError, TypeError):  # a proxy spoke, or some other server
            status = 503 if response.status_code == 502 else response.status_code
            advice = "" if status >= 429 else " Check --url."
            said = f"{response.status_code} {response.reason_phrase}"
            return ServiceError(code_for(status), f"{self.url} answered {said}.{advice}")


@contextmanager
def connect(url: str) -> Iterator[Remote]:
    settings = load_settings()
    key = settings.api_key[0].get_secret_value() if settings.api_key else None
    headers = {b"Authorization": f"Bearer {key}".encode()} if key else {}
    if not url.startswith(("http://", "https://")):
        raise InputError(f"--url must begin with http:// or https://, as in {DEFAULT_URL}.")
    # The server gives up first, and says why.
    timeout = httpx.Timeout(settings.request_timeout + 30, connect=10)
    try:
        client = httpx.Client(base_url=url, headers=headers, timeout=timeout)
    except httpx.InvalidURL as error:
        raise InputError(f"--url is not valid: {error}") from error
    with client:
        yield Remote(client)


def wait_for_learning(remote: Remote, task: str) -> dict[str, Any]:
    """In short waits, which proxies do not cut off. Returns the task."""
    while True:
        response = remote.request("POST", task_path(task, "adapt"), params={"wait": 20})
        if response.status_code == 200:
            return response.json()
