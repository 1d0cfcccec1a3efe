"""Start the server on the loopback address, and leave nothing behind when it stops."""

import secrets
import signal
import socket
import tempfile
import threading
import webbrowser
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from truetalent.app.guard import HOST, Guard
from truetalent.app.jobs import Jobs
from truetalent.errors import Error

_ADDRESS_BYTES = 1 << 21  # as long as browsers allow, since model text travels in the address
_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


def serve(port: int = 0, browser: bool = True) -> None:
    """Run until Ctrl-C, or until the visitor quits. A port of 0 is any that is free."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = (error.strerror or "").partition(" (")[0]
        raise Error(f"Cannot use port {port}: {reason}. Choose another, or leave --port out.") from None
    port, secret = listener.getsockname()[1], secrets.token_urlsafe(24)
    address = f"http://{HOST}:{port}/?key={secret}"
    site: ASGIApp  # made below, before the server asks for it
    server = uvicorn.Server(
        uvicorn.Config(
            lambda: Guard(site, port, secret),
            factory=True,
            http="h11",
            ws="none",
            lifespan="off",
            log_level="error",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=3,
            h11_max_incomplete_event_size=_ADDRESS_BYTES,
        )
    )
    for number in _ENDING_SIGNALS:  # Uvicorn raises a signal again once it has stopped, which would skip the clean-up
        signal.signal(number, server.handle_exit)
    print(f"truetalent is at {address}\nLeave this window open while you use it. To stop, press Ctrl-C.", flush=True)
    temporary = tempfile.TemporaryDirectory(prefix="truetalent-", ignore_cleanup_errors=True)
    with listener, temporary as folder, Jobs(folder) as jobs:
        from truetalent.app.site import Site  # while the worker warms up

        site = Site(jobs, stop=lambda: setattr(server, "should_exit", True)).application()
        if browser:
            threading.Thread(target=webbrowser.open, args=(redirect_file(folder, address),), daemon=True).start()
        server.run([listener])


def redirect_file(folder: str, address: str) -> str:
    """The URI of a page that leads on to the address, in a folder that only this user can read.

    Any user can read the browser's command line, so the secret must not stand there.
    """
    page = Path(folder, "open.html")
    page.write_text(
        f'<!doctype html><title>truetalent</title><meta http-equiv="refresh" content="0;url={address}">'
        f'<a href="{address}">Open truetalent</a>',
        encoding="utf-8",
    )
    return page.as_uri()
