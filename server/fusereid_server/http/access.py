"""Who may do what. It is decided from the headers, before any of the body is read."""

import hmac
from typing import get_args
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from fusereid_server.http.problems import Refusal
from fusereid_server.settings import Key, Role, is_loopback

ASSETS = "/assets"
PAGE_FILES = "/page"
LOCAL = "local"
"""The caller's name when the server has no keys."""
_OPEN_PATHS = {"/", "/healthz", "/docs", "/openapi.json"}
_ROLES = get_args(Role)


def role_needed(scope: Scope) -> Role:
    if scope["method"] in ("GET", "HEAD") or scope["path"] in ("/query", "/embed", "/compare"):
        return "read"
    return "admin" if scope["method"] == "DELETE" else "write"


class Access:
    """Leaves the caller's name, or None, in `request.state.caller`."""

    def __init__(self, app: ASGIApp, keys: list[Key]) -> None:
        self.app, self.keys = app, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                scope["state"]["caller"] = self._by_key(scope) if self.keys else _locally(Headers(scope=scope))
            except Refusal as refusal:
                return await refusal.reply(scope, receive, send)
        return await self.app(scope, receive, send)

    def _by_key(self, scope: Scope) -> str | None:
        scheme, _, secret = Headers(scope=scope).get("authorization", "").partition(" ")
        given = secret.strip().encode() if scheme.lower() == "bearer" else b""
        key = next(
            (key for key in self.keys if hmac.compare_digest(key.secret.get_secret_value().encode(), given)), None
        )
        if key is None:
            if scope["path"] in _OPEN_PATHS or scope["path"].startswith((f"{ASSETS}/", f"{PAGE_FILES}/")):
                return None
            raise Refusal(401, "unauthorised", "send a valid API key as `Authorization: Bearer <secret>`")
        if _ROLES.index(key.role) < _ROLES.index(needed := role_needed(scope)):
            scope["state"]["caller"] = key.name
            raise Refusal(403, "forbidden", f"this needs the {needed} role, and the key {key.name} has {key.role}")
        return key.name


def _locally(headers: Headers) -> str:
    """Any web page can make the user's browser call localhost, and read the reply by rebinding its own name."""
    host = headers.get("host", "")
    try:
        name = urlsplit(f"//{host}").hostname
    except ValueError:
        name = None
    if not is_loopback(name):
        raise Refusal(403, "forbidden", "without API keys, the server answers only to localhost and 127.0.0.1")
    own = f"http://{host}"
    if headers.get("origin", own) != own or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise Refusal(403, "forbidden", "without API keys, the server refuses requests from other web pages")
    return LOCAL
