"""Starting the server."""

import logging
import os
import socket
from collections.abc import Sequence

from nimbert.api.loading import load
from nimbert.checkpoints.folders import Name
from nimbert.errors import NimbertError, require, whole_number
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device
from nimbert.runtime.model import Model

log = logging.getLogger("nimbert")
_LAST_PORT, _BACKLOG, _DRAIN_SECONDS = 65535, 2048, 120


def serve(
    models: Name | Model | Sequence[Name | Model],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key: str | None = None,
    no_auth: bool = False,
    task: str | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> None:
    """Answer HTTP requests until Ctrl-C or SIGTERM, and then finish those that have begun.

    `api_key` defaults to the variable NIMBERT_API_KEY. Port 0 takes any that is free.
    """
    for module in ("fastapi", "uvicorn", "orjson", "prometheus_client"):
        require(module, extra="serve", purpose="serving")
    import uvicorn

    from nimbert.server.app import build
    from nimbert.server.guard import is_loopback
    from nimbert.server.served import Served

    api_key = os.environ.get("NIMBERT_API_KEY") if api_key is None else api_key
    if api_key is not None and not (
        api_key.isascii() and api_key.isprintable() and api_key.strip() == api_key != ""
    ):
        raise NimbertError("the API key must be printable ASCII, not empty and without spaces around it")
    local_only = not (api_key or no_auth)
    if local_only and not is_loopback(host):
        raise NimbertError(
            "other machines could reach that address: pass --api-key, or --no-auth to let anyone in"
        )
    names = [models] if isinstance(models, str | os.PathLike | Model) else models
    if not names:
        raise NimbertError("name a model to serve")

    with _listening(host, port) as listener:
        served = Served(
            [
                one
                if isinstance(one, Model)
                else load(one, task=task, precision=precision, threads=threads, device=device)
                for one in names
            ]
        )
        config = uvicorn.Config(
            build(served, api_key, local_only=local_only),
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        shown = f"[{host}]" if ":" in host else host
        log.info("Serving %s at http://%s:%d", ", ".join(served.models), shown, listener.getsockname()[1])
        uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    """Before the models load, so that a port that is taken shows at once."""
    if whole_number("port", port, least=0) > _LAST_PORT:
        raise NimbertError(f"port can be at most {_LAST_PORT}")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise NimbertError(f"cannot listen on {host} at port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which each connection inherits
    return listener
