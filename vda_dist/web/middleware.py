"""ASGI middleware that counts every request, and makes sure that an early answer reaches the client."""

import asyncio
import time
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vda_dist.web.metrics import ServerMetrics

_LINGER_SECONDS = 2


class RequestMetrics:
    """Counts and times each request. It also answers 503 to a request that is cancelled because the server stops."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began = time.monotonic()
        answered = False

        def count(status: int) -> None:
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.monotonic() - began)

        async def send_and_count(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                count(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, send_and_count)
        except asyncio.CancelledError:
            if not answered:
                response = JSONResponse({"detail": "The server is stopping. Try again later."}, 503)
                await response(scope, receive, send_and_count)
        finally:
            if not answered:
                count(500)


class LingeringClose:
    """After answering a request whose body is unread, discards the body for a moment and then closes the connection.

    Closing at once would show many clients a broken pipe in place of the answer. Never closing would let a client
    send without end.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        unread = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers

        async def receive_and_track() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def send_and_linger(message: Message) -> None:
            if unread and message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Connection"] = "close"
            elif unread and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError, asyncio.CancelledError):  # A server that stops waits no longer.
                    async with asyncio.timeout(_LINGER_SECONDS):
                        while unread:
                            await receive_and_track()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, receive_and_track, send_and_linger)
