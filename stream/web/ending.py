"""Hands a replay's last results to the pages that are open, before the process ends."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..monitoring.status import LiveStatus

PARTING_SECONDS, LOOK_SECONDS = 10.0, 0.05
MOST_PER_BROWSER = 4  # It has six connections to a server, for all its tabs.


class Ending:
    """A route that holds a request until the stream has ended, and then gives `answer`.

    A tab in the background may not run its timers for minutes, but its answers still arrive.
    Each names its browser, whose other tabs get the answer from those that were held.
    """

    def __init__(
        self, status: LiveStatus, answer: Callable[[Request], Awaitable[Response]]
    ) -> None:
        self._status, self._answer, self._is_closing = status, answer, False
        self._held = Counter[str]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, status = Request(scope, receive), self._status
        browser = request.query_params.get("browser", "")
        may_wait = status.will_finish and self._held[browser] < MOST_PER_BROWSER
        self._held = self._held + Counter([browser])  # A new one, as another thread reads it.
        try:
            while may_wait and not (
                status.is_finished or self._is_closing or await request.is_disconnected()
            ):
                await asyncio.sleep(LOOK_SECONDS)
            response = await self._answer(request) if status.is_finished else Response(None, 204)
            await response(scope, receive, send)
        finally:
            self._held = self._held - Counter([browser])

    def close(self) -> None:
        """Answer every request that is held, and wait until those answers are sent."""
        self._is_closing, deadline = True, time.monotonic() + PARTING_SECONDS
        while self._held and time.monotonic() < deadline:
            time.sleep(LOOK_SECONDS)
