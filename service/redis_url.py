"""Redis URLs as people write them, with a password that may hold any character."""

import re
from urllib.parse import quote, unquote

_HOST = r"(?:[\w.-]+|\[[\w:.%]+\])"
_PORT_AND_DATABASE = r"(?::\d+)?(?:/\d*/?)?"
_OPTIONS = r"(?:\?|\?\w+=.*)?"
# The credentials end at the first @ that a whole address follows.
_NETWORK = re.compile(
    rf"(rediss?)://(?:(.*?)@)??({_HOST}{_PORT_AND_DATABASE}{_OPTIONS}|{_PORT_AND_DATABASE})",
    re.IGNORECASE,
)
_SOCKET = re.compile(r"(unix)://(?:(.*?)@)??(/.+)", re.IGNORECASE)

FORM = "redis://[[user]:password@]host[:port][/database]"


def normalised(url: str, default_password: str = "") -> str:
    """With the user and password percent-encoded, whether or not they were."""
    if not (match := _NETWORK.fullmatch(url.strip()) or _SOCKET.fullmatch(url.strip())):
        raise ValueError(f"it must have the form {FORM}")
    scheme, credentials, address = match.groups("")
    user, _, password = credentials.partition(":")
    parts = unquote(user), unquote(password) or default_password
    credentials = ":".join(quote(part, safe="") for part in parts) + "@" if any(parts) else ""
    return f"{scheme}://{credentials}{address.replace('#', '%23')}"
