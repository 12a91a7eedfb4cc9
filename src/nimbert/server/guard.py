"""What every request passes first: who may ask, how much, and whether the client is still there."""

import asyncio
import ipaddress
import logging
import secrets
import time
import traceback
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from typing import Any

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nimbert.errors import NimbertError
from nimbert.server import replies
from nimbert.server.limits import MOST_BODY_BYTES, Refusal, Room
from nimbert.server.metrics import Metrics

log = logging.getLogger("nimbert")
_OPEN = ("/", "/health")  # to GET without a key
_BODY_SECONDS, _PART_BYTES = 60, 256 << 10
_WATCH_AFTER_SECONDS = 0.05  # most requests are over by then, and watching would only slow them
_CLIENT_LEFT = 499


@lru_cache(16)
def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class Guard:
    """With `local_only`, it also refuses a web page that has pointed its own name at this machine."""

    def __init__(
        self, app: ASGIApp, room: Room, metrics: Metrics, api_key: str | None, local_only: bool
    ) -> None:
        self._app, self._room, self._metrics, self._local_only = app, room, metrics, local_only
        self._key = api_key and api_key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 0

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._answer(scope, receive, noting)
        except Exception as problem:
            response = replies.error(scope["path"], *explained(problem))
            if not status:
                await response(scope, receive, noting)
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.requests.labels(route, status or _CLIENT_LEFT).inc()
        self._metrics.seconds.labels(route).observe(time.perf_counter() - started)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        posted = scope["method"] == "POST"
        self._check(Headers(scope=scope), posted=posted, keyed=posted or scope["path"] not in _OPEN)
        with ExitStack() as held:
            held.enter_context(self._room.taken(0, requests=posted))
            if (body := await self._read(receive, held) if posted else b"") is not None:
                await self._until_it_leaves(scope, body, receive, partial(self._send_in_parts, send))

    async def _send_in_parts(self, send: Send, message: Message) -> None:
        """So that a reply stays within the limits until its client has read it."""
        body = message.get("body", b"")
        with self._room.taken(len(body), whole=0):
            async with asyncio.timeout(_BODY_SECONDS):
                last = (len(body) - 1) // _PART_BYTES * _PART_BYTES
                for start in range(0, last, _PART_BYTES):
                    await send({**message, "body": body[start : start + _PART_BYTES], "more_body": True})
                await send({**message, "body": body[last:]} if last > 0 else message)

    def _check(self, headers: Headers, *, posted: bool, keyed: bool) -> None:
        host = headers.get("host", "localhost")
        if self._local_only and not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
            raise Refusal(403, "without --api-key or --no-auth, the server answers only at localhost")
        scheme, _, key = headers.get("authorization", "").encode("latin-1").partition(b" ")
        if (
            self._key
            and keyed
            and not (scheme.lower() == b"bearer" and secrets.compare_digest(key, self._key))
        ):
            raise Refusal(401, "send the server's key, as in 'Authorization: Bearer KEY'")
        if posted and not headers.get("content-type", "").lower().startswith("application/json"):
            raise Refusal(415, "send JSON, with 'Content-Type: application/json'")
        _check_size(int(headers.get("content-length", 0)))

    async def _read(self, receive: Receive, held: ExitStack) -> bytes | None:
        """None if the client has left."""
        body, more = bytearray(), True
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while more:
                    if (message := await receive())["type"] == "http.disconnect":
                        return None
                    part, more = message.get("body", b""), message.get("more_body", False)
                    body += part
                    _check_size(len(body))
                    held.enter_context(self._room.taken(len(part), whole=len(body)))
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive within {_BODY_SECONDS} seconds") from None
        return bytes(body)

    async def _until_it_leaves(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        loop, unread = asyncio.get_running_loop(), [{"type": "http.request", "body": body}]

        async def replay() -> Any:
            return unread.pop() if unread else await loop.create_future()

        async def watch() -> None:
            await asyncio.sleep(_WATCH_AFTER_SECONDS)
            while (await receive())["type"] != "http.disconnect":
                pass
            patience.reschedule(0)

        with suppress(TimeoutError):
            async with asyncio.timeout(None) as patience:
                watching = loop.create_task(watch())
                try:
                    await self._app(scope, replay, send)
                finally:
                    watching.cancel()


def explained(problem: Exception) -> tuple[int, str]:
    """A status and a message. Of our own fault the log gets only the place: its words may quote a text."""
    if isinstance(problem, Refusal | NimbertError):
        return problem.status if isinstance(problem, Refusal) else 422, str(problem)
    log.error(
        "%s in a request:\n%s", type(problem).__name__, "".join(traceback.format_tb(problem.__traceback__))
    )
    return 500, "the server failed; its log says where"


def _check_size(size: int) -> None:
    if size > MOST_BODY_BYTES:
        raise Refusal(413, f"a body can have at most {MOST_BODY_BYTES:,} bytes")
