"""Who may call what. Decided from the headers alone, before any body is read."""

import hmac
import re
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.datastructures import Headers

from clipshift.service.errors import ServiceError, SetupError
from clipshift.service.settings import Settings, is_loopback

_OPEN = re.compile(r"/|/healthz|/readyz|/docs|/openapi\.json|/static/.*")
_CLASSIFYING = re.compile(r"/classify|/hf|/tasks/[^/]+/hf")


def require_key_beyond_loopback(settings: Settings) -> None:
    if not settings.api_key and not is_loopback(settings.host):
        raise SetupError(f"Set CLIPSHIFT_API_KEY to listen on {settings.host}, or use 127.0.0.1.")
    if not settings.api_key and (settings.classify_key or settings.metrics_key):
        raise SetupError("A limited key limits nothing without CLIPSHIFT_API_KEY. Set that too.")


def check_access(settings: Settings, path: str, headers: Headers) -> None:
    if not settings.api_key:
        _refuse_other_sites(headers)
        return
    if _OPEN.fullmatch(path):
        return
    scheme, _, given = headers.get("authorization", "").partition(" ")
    key = given.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    if _among(key, settings.api_key):
        return
    limited = [
        (settings.classify_key, _CLASSIFYING.fullmatch(path)),
        (settings.metrics_key, path == "/metrics"),
    ]
    if any(allowed and _among(key, keys) for keys, allowed in limited):
        return
    if any(_among(key, keys) for keys, _ in limited):
        raise ServiceError("forbidden", "This key may not use this route.")
    raise ServiceError("unauthorized", "Send the API key as 'Authorization: Bearer <key>'.")


def _among(given: bytes, keys: list[SecretStr]) -> bool:
    return any(hmac.compare_digest(given, key.get_secret_value().encode()) for key in keys)


def _refuse_other_sites(headers: Headers) -> None:
    """Without a key, any web page could use the visitor's browser to reach loopback: by posting a
    form, which shows in Origin, or by pointing its own name at 127.0.0.1, which shows in Host."""
    host = headers.get("host", "localhost")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        local = False
    if not local:
        raise ServiceError("forbidden", "Without CLIPSHIFT_API_KEY, only localhost is served.")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        raise ServiceError("forbidden", "Pages from other origins may not use this server.")
