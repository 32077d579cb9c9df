"""POST /predict: rows in, and predictions out, by the latest results."""

from __future__ import annotations

import asyncio
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from hushstream.operators.optimizers.serving.prediction_intervals import PredictionInterval

from ..background import in_background
from ..decoding.messages import MessageDecoder
from ..engine.nulls import Why
from ..engine.served_models import LazyResults
from ..errors import InputError, PipelineError
from ..monitoring.status import LiveStatus
from ..offline.predict import NotFitted, Predictor
from .bodies import HEADERS, text
from .misspellings import misspellings

LARGEST_BODY = 10**6
MOST_NOTES = 4  # Proxies limit the size of headers.
OF_PREDICTOR = "operator", "method", "interval"
PARAMETERS = *OF_PREDICTOR, "why"


class Predictions:
    """Answers `POST /predict` from the models in the latest results."""

    def __init__(self, status: LiveStatus) -> None:
        self._status, self._results = status, status.results
        self._taken: LazyResults | None = None
        self._lock = asyncio.Lock()
        self._predictors = lru_cache(16)(self._new_predictor)
        self._decoders = lru_cache(16)(MessageDecoder)
        self._known = {field.name for field in status.pipeline.fields}

    async def answer(self, request: Request) -> Response:
        body = bytearray()
        with suppress(ClientDisconnect):
            async for part in request.stream():
                body += part
                if len(body) > LARGEST_BODY:
                    return text("a request may have 1 MB", 413)
        await self._take_latest()
        try:
            predictor, decoder = self._predictors(*map(request.query_params.get, OF_PREDICTOR))
        except PipelineError as error:
            return text(str(error), 400)
        except InputError as error:
            return text(str(error), 503 if isinstance(error, NotFitted) else 400)
        messages, is_array = _events(bytes(body))
        batch = decoder.decode(messages, range(1, len(messages) + 1), "request", "row")
        for rejection in batch.rejections:
            return text(f"row {rejection.position}: {rejection.reason}", 400)
        rows, why = predictor.rows(batch) if messages else ([], {})
        misspelt = dict(misspellings(messages, batch, self._known))
        notes = _notes(why, misspelt)
        if misspelt and all(value is None for row in rows for value in row):
            return text("\n".join(notes), 400)
        answers = [_answer(predictor, row) for row in rows]
        # Unasked, every key of an answer is an optimizer, and programs may rely on that.
        if predictor.interval or request.query_params.get("why", "false") not in ("false", "0"):
            for key, found in ("why", why), ("misspelt", misspelt):
                for row, own in found.items():
                    answers[row].setdefault(key, own)
        headers = HEADERS | {"Cache-Control": "no-store"}
        headers |= {"Hushstream-Why": json.dumps(notes)} if notes else {}
        encoder = msgspec.json.Encoder()
        content = encoder.encode(answers) if is_array else encoder.encode_lines(answers)
        kind = "application/json" if is_array or len(answers) == 1 else "application/jsonl"
        return Response(content, 200, headers, kind)

    async def _take_latest(self) -> None:
        """Only the first requests wait for the served models, which then come with the results."""
        self._status.is_predicting = True
        async with self._lock:
            if self._taken is not (lazy := self._status.lazy):
                self._results = (
                    await asyncio.wrap_future(in_background(lazy.whole))
                    if lazy.lacking
                    else lazy.results
                )
                self._taken = lazy
                self._predictors.cache_clear()

    def _new_predictor(
        self, operator: str | None, method: str | None, interval: str | None
    ) -> tuple[Predictor, MessageDecoder]:
        level = None if interval is None else _number(interval)
        predictor = Predictor(self._status.pipeline, self._results, operator, method, level)
        return predictor, self._decoders(tuple(predictor.fields))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _answer(predictor: Predictor, row: list[float | None]) -> dict[str, Any]:
    if not predictor.interval:
        return dict(zip(predictor.optimizers, row, strict=True))
    values = iter(row)
    return {
        name: {key: next(values) for key in PredictionInterval._fields}
        for name in predictor.optimizers
    }


def _notes(why: Why, misspelt: Mapping[int, Mapping[str, str]]) -> list[str]:
    """The first few misspellings and reasons, each with the first row that has it."""
    rows: dict[str, int] = {}
    for row, found in misspelt.items():
        for key, name in found.items():
            rows.setdefault(f"there is no field {key!r} (did you mean {name!r}?)", row)
    for row, reasons in why.items():
        for name, reason in reasons.items():
            rows.setdefault(f"{name}: {reason}", row)
    return [f"row {row + 1}: {note}" for note, row in [*rows.items()][:MOST_NOTES]]


def _events(body: bytes) -> tuple[list[bytes], bool]:
    """The events in an array, one object or JSON Lines, and whether it was an array."""
    with suppress(ValueError, RecursionError):
        return list(map(bytes, msgspec.json.decode(body, type=list[msgspec.Raw]))), True
    with suppress(ValueError, RecursionError):
        return [bytes(msgspec.json.decode(body, type=msgspec.Raw))], False
    with suppress(ValueError, RecursionError):  # Python writes NaN, which costs only one value.
        is_array = isinstance(whole := json.loads(body.decode("utf-8-sig")), list)
        return [json.dumps(row).encode() for row in (whole if is_array else [whole])], is_array
    return [line for line in body.split(b"\n") if line.strip()], False
