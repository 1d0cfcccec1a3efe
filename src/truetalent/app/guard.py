"""Let in only the holder of the printed address.

Every page lies under a path that is the secret. A cookie would not do: browsers send it to every port of a host.
"""

from secrets import compare_digest

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HOST = "127.0.0.1"

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",  # or the browser would keep answers on its disk
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_REFUSAL = "This is not truetalent's address. Open the whole address that it printed when it started."


class Guard:
    def __init__(self, site: ASGIApp, port: int, secret: str) -> None:
        self.site, self.secret = site, secret
        self.hosts = {f"{host}:{port}".removesuffix(":80") for host in (HOST, "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                added = [(name.encode(), value.encode()) for name, value in _HEADERS.items()]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        answer = self._turned_away(Request(scope)) or self.site
        await answer(scope | {"root_path": f"/{self.secret}"}, receive, send_guarded)  # type: ignore[operator]

    def _turned_away(self, request: Request) -> Response | None:
        host, path = request.headers.get("host"), request.scope["path"]
        if host in self.hosts and request.headers.get("origin", f"http://{host}") == f"http://{host}":
            if path == "/" and self._is_secret(request.query_params.get("key", "")):
                return RedirectResponse(f"/{self.secret}/", 303)
            if self._is_secret(path[1:].partition("/")[0]):
                return None
        return PlainTextResponse(_REFUSAL, 403)

    def _is_secret(self, text: str) -> bool:
        return compare_digest(text.encode(errors="replace"), self.secret.encode())
