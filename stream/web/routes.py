"""The HTTP routes. None of them changes anything."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection
from functools import partial

import prometheus_client
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from hushstream.operators.errors import suggestion

from ..engine.results import Results
from ..engine.served_models import LazyResults
from ..monitoring.metrics import ResultsCollector, WorkerCollector
from ..monitoring.status import LiveStatus
from .bodies import Bodies, Body, text
from .ending import Ending
from .page import Page, page_script, plotly_script
from .page.view import Choice
from .predicting import PARAMETERS, Predictions
from .selection import Selection

JSON = "application/json"
HTML, SCRIPT = "text/html; charset=utf-8", "text/javascript; charset=utf-8"
LOADING_SECONDS = 8  # For which a request waits for the saved state.

Endpoint = Callable[[Request], Awaitable[Response]]


def application(page: Page, ending: Ending) -> Starlette:
    status, documents, models, views = page.status, Bodies(), Bodies(), Bodies()

    def once_loaded(endpoint: Endpoint) -> Endpoint:
        """Until then, it could only show results that look as if all events were lost."""

        async def waiting(request: Request) -> Response:
            for _ in range(20 * LOADING_SECONDS):
                if status.is_loaded:
                    return await endpoint(request)
                await asyncio.sleep(0.05)
            return await readiness(request)

        return waiting

    async def results(request: Request, whole: bool = False) -> Response:
        selection = Selection.of(request.query_params.getlist)
        if problem := selection.problem(status.pipeline):
            return text(problem, 400)

        def document(latest: LazyResults) -> bytes:
            chosen = latest._replace(results=selection.applied(latest.results))
            return (
                (chosen.whole() if whole else chosen.results.without_weights()).to_json().encode()
            )

        # Served models may take long, and /results should not wait behind them.
        bodies = models if whole else documents
        body = await bodies.get(lambda: status.lazy, selection, document)
        return body.response(request, JSON)

    async def pulse(request: Request) -> Response:
        return Body.of(page.pulse()).response(request, JSON, "no-store")

    async def view(request: Request) -> Response:
        choice = Choice(*map(request.query_params.get, Choice._fields))
        body = await views.get(lambda: status.results, choice, lambda _: page.view(choice))
        return body.response(request, JSON)

    async def readiness(_: Request) -> Response:
        return text(reason, 503) if (reason := status.unreadiness) else text("ok")

    endpoints = {
        "/": fixed(page.live, HTML),
        "/page.js": fixed(page_script, SCRIPT),
        "/plotly.js": fixed(plotly_script, SCRIPT, "max-age=86400"),
        "/pulse": once_loaded(pulse),
        "/view": once_loaded(view),
        "/metrics": _metrics(status),
        "/results": taking(Selection._fields, once_loaded(results)),
        "/model": taking(Selection._fields, once_loaded(partial(results, whole=True))),
        "/plan": once_loaded(current_plan(status)),
        "/healthz": health,
        "/readyz": readiness,
    }
    routes = [Route(path, endpoint) for path, endpoint in endpoints.items()]
    routes.append(Route("/ending", ending, methods=["GET"]))
    predict = taking(PARAMETERS, once_loaded(Predictions(status).answer))
    return Starlette(routes=[*routes, Route("/predict", predict, methods=["POST"])])


def taking(parameters: Collection[str], endpoint: Endpoint) -> Endpoint:
    """Refuse any other query parameter, as ignoring it would answer another question.

    Routes that take none ignore them, since links, caches and scrapers add their own.
    """

    async def checked(request: Request) -> Response:
        for key in (key[:100] for key in request.query_params if key not in parameters):
            hint = suggestion(key, parameters) or f"; it takes {', '.join(parameters)}"
            return text(f"{request.url.path} has no parameter {key!r}{hint}", 400)
        return await endpoint(request)

    return checked


async def health(_: Request) -> Response:
    return text("ok")


def current_plan(status: LiveStatus) -> Endpoint:
    bodies = Bodies()

    async def endpoint(request: Request) -> Response:
        return (await bodies.get(lambda: status.plan, None, str.encode)).response(request, JSON)

    return endpoint


def fixed(content: Callable[[], bytes], content_type: str, cache: str = "no-cache") -> Endpoint:
    bodies = Bodies()

    async def endpoint(request: Request) -> Response:
        body = await bodies.get(lambda: None, None, lambda _: content())
        return body.response(request, content_type, cache)

    return endpoint


def _metrics(status: LiveStatus) -> Endpoint:
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    own, bodies = prometheus_client.CollectorRegistry(), Bodies()
    own.register(WorkerCollector(status))
    for collector in status.collectors:
        own.register(collector)
    prometheus_client.ProcessCollector(registry=own)
    rendered: tuple[Results | None, bytes] = None, b""

    def scrape(_: object) -> bytes:
        nonlocal rendered
        if status.is_loaded and rendered[0] is not status.results:
            rendered = status.results, prometheus_client.generate_latest(ResultsCollector(status))
        return rendered[1] + prometheus_client.generate_latest(own)

    async def endpoint(request: Request) -> Response:
        body = await bodies.get(object, None, scrape)
        return body.response(request, prometheus_client.CONTENT_TYPE_PLAIN_0_0_4, "no-store")

    return endpoint
