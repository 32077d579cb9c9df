"""The plan document: the centres at which the service wants its next reports."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from hushstream.operators.contract import Plan
from hushstream.operators.private_models.gradient import Gradient

from ..errors import InputError, problem_at
from ..pipeline import Pipeline
from ..pipeline.slicing.groups import Group

PLAN_VERSION = 1


Plans = dict[str, Plan]
"""By privatizer."""


class GroupRequest(Struct, frozen=True):
    """The centres at which one group's next reports are wanted."""

    group: dict[str, str]
    centres: Plan


class Request(Struct, frozen=True, omit_defaults=True):
    """What a plan asks of one privatizer: its settings, and the centres for its next reports."""

    settings: str
    centres: Plan = ()
    groups: tuple[GroupRequest, ...] = ()
    earlier: tuple[str, ...] = ()
    """The settings of shorter lists of categories, which also count."""


class PlanDocument(Struct, frozen=True):
    """The plan as /plan serves it, with a request for each privatizer."""

    hushstream_plan: int
    pipeline: str
    privatizers: dict[str, Request]


def first_plans(pipeline: Pipeline) -> Plans:
    return {name: pipeline.steering[by].plan([]) for name, by in pipeline.steered_by.items()}


def refuse_shared_gradients(pipeline: Pipeline) -> None:
    """Undeclared groups share one plan, and a gradient at another group's fit would bias a fit."""
    groups = pipeline.slicing.groups
    if groups.fields and not groups.are_declared:
        for name, operator in pipeline.operators.items():
            if isinstance(operator, Gradient):
                raise problem_at(
                    "input.group_by",
                    f"{name!r} needs a plan for each group, and a plan names only declared "
                    f'groups; list them, as in {{ {groups.fields[0].name} = ["a", "b"] }}',
                )


def write_plans(pipeline: Pipeline, plans: Mapping[Group, Plans]) -> str:
    def by_group(name: str) -> tuple[GroupRequest, ...]:
        named = pipeline.slicing.groups.named
        return tuple(
            GroupRequest(named(g), own[name]) for g, own in plans.items() if g and name in own
        )

    def earlier(name: str) -> tuple[str, ...]:
        return tuple(own.settings for own in pipeline.fingerprints.earlier_lists(name).values())

    requests = {
        name: Request(settings, plans[()].get(name, ()), by_group(name), earlier(name))
        for name, settings in pipeline.fingerprints.reports.items()
    }
    return msgspec.json.encode(PlanDocument(PLAN_VERSION, pipeline.name, requests)).decode()


def read_plans(
    pipeline: Pipeline, document: str | bytes | Mapping[str, Any]
) -> tuple[dict[Group, Plans], list[str]]:
    """The plans made under this pipeline's settings, and the privatizers whose settings differ."""
    try:
        table = document if isinstance(document, Mapping) else json.loads(document)
        parsed = msgspec.convert(table, PlanDocument)
    except (ValueError, RecursionError):
        raise InputError("not a plan, as /plan gives") from None
    if parsed.hushstream_plan != PLAN_VERSION:
        raise InputError("the plan is from a newer hushstream; upgrade it")
    plans: dict[Group, Plans] = {(): first_plans(pipeline)}
    differing = []
    fields = [field.name for field in pipeline.slicing.groups.fields]
    for name, privatizer in pipeline.privatizers.items():
        request = parsed.privatizers.get(name)
        if request is None or pipeline.fingerprints.reports[name] not in (
            request.settings,
            *request.earlier,
        ):
            differing.append(name)
        elif privatizer.follows:
            for wanted in (*request.groups, GroupRequest({}, request.centres)):
                if not privatizer.follows.allows(wanted.centres):
                    raise InputError(f"the plan has no valid centres for {name!r}")
                group = tuple(wanted.group[field] for field in fields if field in wanted.group)
                plans.setdefault(group, {})[name] = wanted.centres
    return plans, differing
