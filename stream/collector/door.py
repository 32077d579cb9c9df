"""The public routes. They show no results, and keep nothing of a request but its envelopes."""

from __future__ import annotations

import hmac
import logging
import math
import time
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import msgspec
from prometheus_client import Counter
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ..client.javascript import client_script
from ..monitoring.status import LiveStatus
from ..web.bodies import text
from ..web.routes import JSON, SCRIPT, current_plan, fixed, health
from .intake import Intake, Refusal
from .rate_limit import RateLimit

log = logging.getLogger("hushstream")

LARGEST_BODY = 10**6
MOST_ARRIVING_BYTES = 2**26  # Of all the bodies that are still being sent.
USUAL_RATE = 100
STATUSES = 200, 400, 401, 403, 408, 413, 429, 503
MOST_LOGGED_ORIGINS, LOGGING_SECONDS, LONGEST_ORIGIN = 10, 3600, 100
# A browser hides from a page any answer without these, and so a refusal too.
READABLE = (
    (b"access-control-allow-origin", b"*"),
    (b"access-control-expose-headers", b"retry-after"),
)


class Policy(NamedTuple):
    """Who may send reports to the collector: the allowed origins, the token and the rate."""

    origins: Collection[str]
    token: str | None
    rate: float


class RefusedOrigins:
    """Logs each origin that is refused, once an hour. Anyone can send one, so only a few."""

    def __init__(self) -> None:
        self._logged, self._since = set[bytes](), time.monotonic()

    def note(self, origin: bytes) -> None:
        if time.monotonic() - self._since > LOGGING_SECONDS:
            self._logged, self._since = set(), time.monotonic()
        shown = origin[:LONGEST_ORIGIN]
        if shown not in self._logged and len(self._logged) < MOST_LOGGED_ORIGINS:
            self._logged.add(shown)
            log.warning(
                "refused reports from %a, which no --allow-origin lists", shown.decode("latin-1")
            )


class Door:
    """The collector's public ASGI application, which takes reports and serves the plan.

    POST /reports is plain ASGI, as a framework would take most of its time.
    """

    def __init__(self, intake: Intake, status: LiveStatus, policy: Policy) -> None:
        self._intake, self._policy, self._arriving_bytes = intake, policy, 0
        self._origins = {origin.encode() for origin in policy.origins}
        self._limit, self._refused = RateLimit(policy.rate), RefusedOrigins()
        self._quiet_until = 0.0
        self._requests = Counter(
            "hushstream_collector_requests",
            "Requests to POST /reports, by the status of the answer.",
            ["pipeline", "status"],
            registry=None,
        )
        self._count = cache(lambda code: self._requests.labels(status.pipeline.name, code).inc)
        for code in STATUSES:  # Prometheus sees no rise in a series that begins above 0.
            self._count(code)
        status.collectors.append(self._requests)
        self._others = CORSMiddleware(
            _other_routes(intake, status),
            allow_origins=["*"],  # These routes are public, and a POST is checked when it comes.
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization"],
            max_age=7200,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (scope["method"], scope["path"]) != ("POST", "/reports"):
            return await self._others(scope, receive, send)
        headers, answer = dict(scope["headers"]), [(b"content-type", JSON.encode())]
        answer += READABLE if b"origin" in headers else ()
        try:
            self._check_origin(headers)
            accepted = await self._accept(scope, headers, receive)
            code, body = 200, b'{"accepted":%d}' % accepted
        except Refusal as refusal:
            line = {"line": refusal.line} if refusal.line else {}
            code, body = refusal.status, msgspec.json.encode({"error": refusal.reason} | line)
            answer.append((b"connection", b"close"))  # The rest of its body may be unread.
            if code in (429, 503):
                answer.append((b"retry-after", b"%d" % math.ceil(refusal.wait)))
        self._count(code)()
        answer.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": code, "headers": answer})
        return await send({"type": "http.response.body", "body": body})

    def _check_origin(self, headers: dict[bytes, bytes]) -> None:
        """A browser sends a plain POST without asking first, so it is refused here."""
        if (origin := headers.get(b"origin")) is None:
            return
        is_own = origin.partition(b"://")[2] == headers.get(b"host")
        if not (is_own or origin in self._origins or b"*" in self._origins):
            self._refused.note(origin)
            raise Refusal(403, "this origin is not listed in --allow-origin")

    async def _accept(self, scope: Scope, headers: dict[bytes, bytes], receive: Receive) -> int:
        token, address = self._policy.token, (scope["client"] or [""])[0]
        if token and not hmac.compare_digest(
            headers.get(b"authorization", b""), f"Bearer {token}".encode()
        ):
            raise Refusal(401, "this needs the header Authorization: Bearer TOKEN")
        self._intake.check_room()
        body = await self._body(int(headers.get(b"content-length", 0)), receive)
        if wait := self._limit.wait(address, 1 + body.count(b"\n", 0, -1)):
            self._warn_of_rate()
            raise Refusal(429, "too many reports from this address", wait=wait)
        return await self._intake.take(body)

    def _warn_of_rate(self) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + LOGGING_SECONDS
            log.warning(
                "refused reports from an address that is over --rate; behind a proxy, all senders "
                "have its address unless --trust-proxy names it"
            )

    async def _body(self, stated: int, receive: Receive) -> bytes:
        parts, size, has_more = [], 0, True
        try:
            while has_more and max(size, stated) <= LARGEST_BODY:
                if (message := await receive())["type"] != "http.request":
                    raise Refusal(408, "the request did not end")
                parts.append(part := message.get("body", b""))
                size, has_more = size + len(part), message.get("more_body", False)
                self._arriving_bytes += len(part)
                if has_more and self._arriving_bytes > MOST_ARRIVING_BYTES:
                    raise Refusal(503, "too many large requests at once")
        finally:
            self._arriving_bytes -= size
        if max(size, stated) > LARGEST_BODY:
            raise Refusal(413, "a request may have 1 MB")
        return b"".join(parts)


def _other_routes(intake: Intake, status: LiveStatus) -> Starlette:
    async def readiness(_: Request) -> Response:
        try:
            intake.check_room()
        except Refusal as refusal:
            return text(refusal.reason, refusal.status)
        return text("ok")

    plan, script = current_plan(status), fixed(client_script, SCRIPT, "max-age=3600")
    endpoints = {"/plan": plan, "/client.js": script, "/healthz": health, "/readyz": readiness}
    return Starlette(routes=[Route(path, endpoint) for path, endpoint in endpoints.items()])
