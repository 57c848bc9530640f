"""Starting the server."""

import importlib.util
import logging
import socket
import threading
from collections.abc import Callable, Sequence
from ipaddress import ip_address

from link_moe.errors import LinkMoeError
from link_moe.server.live import Live

log = logging.getLogger(__name__)

_SHORTEST_TOKEN = 16


def serve(load: Callable[[], Live], host: str, port: int, token: str | None, allowed_hosts: Sequence[str]) -> None:
    """The address is checked and taken before the run is loaded, which can take a minute."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise LinkMoeError("`serve` needs an extra: pip install 'link-moe[serve]'")
    import uvicorn

    from link_moe.server.app import app_for
    from link_moe.server.guard import Guard

    if not (is_local := _is_loopback(host)) and not token:
        raise LinkMoeError(f"--host {host} is open to other machines, so it needs a token; set $LINK_MOE_TOKEN")
    if token and (len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable())):
        raise LinkMoeError(f"the token needs at least {_SHORTEST_TOKEN} printable ASCII characters")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP) as listener:
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((host, port))
        except (OSError, OverflowError) as error:
            raise LinkMoeError(f"cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}") from error
        live, stop = load(), threading.Event()
        names = {"localhost", host, *allowed_hosts, *([] if is_local else [socket.gethostname()])}
        app = Guard(app_for(live), token or None, names, any_address=not is_local)
        threading.Thread(target=live.watch, args=[stop], daemon=True).start()
        listener.listen(2048)
        log.info("serving on http://%s:%d/", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        try:
            uvicorn.Server(uvicorn.Config(app, log_level="warning", server_header=False, ws="none")).run([listener])
        finally:
            stop.set()


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
