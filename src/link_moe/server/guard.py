"""What every request must pass: its host, its token and its size."""

import hmac
from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES, _LONGEST_ADDRESS = 1_000_000, 8192
_WITHOUT_DATA = ("/", "/health", "/docs", "/openapi.json")
_HEADERS = {
    # Cytoscape adds a style element of its own.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Guard:
    """A page elsewhere can point its own name at this machine, so the `Host` must be one of `names` or an address."""

    def __init__(self, app: ASGIApp, token: str | None, names: Collection[str], any_address: bool = False) -> None:
        self.app, self.token, self.any_address = app, token, any_address
        self.names = {name.lower() for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal, body, is_more = self._refusal(scope), b"", True
        while refusal is None and is_more:
            message = await receive()
            body, is_more = body + message.get("body", b""), message.get("more_body", False)
            refusal = (413, f"the request is larger than {MOST_BYTES:,} bytes") if len(body) > MOST_BYTES else None
        if refusal is not None:
            asks = {"WWW-Authenticate": "Bearer"} if refusal[0] == 401 else None
            return await JSONResponse({"detail": refusal[1]}, refusal[0], asks)(scope, receive, with_headers)
        waiting = [{"type": "http.request", "body": body}]

        async def replayed() -> Message:
            return waiting.pop() if waiting else await receive()

        return await self.app(scope, replayed, with_headers)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, path = Headers(scope=scope), scope["path"]
        if not self._is_ours(headers.get("host", "")):
            return 400, "the Host header does not name this server; start it with --allow-host NAME"
        if len(path) + len(scope["query_string"]) > _LONGEST_ADDRESS:
            return 414, f"the address is longer than {_LONGEST_ADDRESS:,} characters"
        if self.token is not None and path not in _WITHOUT_DATA and not path.startswith("/static/"):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), self.token.encode()):
                return 401, "send the server's token in the header Authorization: Bearer TOKEN"
        return None

    def _is_ours(self, header: str) -> bool:
        try:
            name = "" if {*"@/?#"} & {*header} else urlsplit(f"//{header}").hostname or ""
            return name in self.names or ip_address(name).is_loopback or self.any_address
        except ValueError:  # neither one of the names nor an address
            return False
