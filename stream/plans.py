"""The plan document: the centres at which the service wants its next reports."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hushstream.operators.contract import Plan

from .errors import InputError
from .pipeline import Pipeline

PLAN_VERSION = 1


class Request(Struct, frozen=True, omit_defaults=True):
    settings: str
    centres: Annotated[tuple[int, ...], Meta(max_length=64)] = ()


class PlanDocument(Struct, frozen=True):
    hushstream_plan: int
    pipeline: str
    privatizers: dict[str, Request]


def first_plans(pipeline: Pipeline) -> dict[str, Plan]:
    return {name: pipeline.steering[by].plan([]) for name, by in pipeline.steered_by.items()}


def write_plans(pipeline: Pipeline, plans: Mapping[str, Plan]) -> str:
    requests = {
        name: Request(settings, plans.get(name, ()))
        for name, settings in pipeline.report_settings.items()
    }
    return msgspec.json.encode(PlanDocument(PLAN_VERSION, pipeline.name, requests)).decode()


def read_plans(
    pipeline: Pipeline, document: str | bytes | Mapping[str, Any]
) -> tuple[dict[str, Plan], list[str]]:
    """The plans made under this pipeline's settings, and the privatizers whose settings differ."""
    try:
        table = document if isinstance(document, Mapping) else json.loads(document)
        parsed = msgspec.convert(table, PlanDocument)
    except (ValueError, RecursionError):
        raise InputError("not a plan, as /plan gives") from None
    if parsed.hushstream_plan != PLAN_VERSION:
        raise InputError("the plan is from a newer hushstream; upgrade it")
    plans, differing = {}, []
    for name, privatizer in pipeline.privatizers.items():
        request = parsed.privatizers.get(name)
        if request is None or request.settings != pipeline.report_settings[name]:
            differing.append(name)
        elif privatizer.centres:
            if not request.centres or any(c not in privatizer.centres for c in request.centres):
                raise InputError(f"the plan has no valid centres for {name!r}")
            plans[name] = request.centres
    return plans, differing
