"""What the page says of a pipeline that no event changes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from hushstream.operators.clusters import BUCKETS
from hushstream.operators.contract import Field, Operator, Transform

from ...pipeline import Pipeline
from ...pipeline.sections import InputSection
from .definitions import crossed_answers, subject, treatment
from .overview import TONES


class Captions(Struct):
    """Words that the page adds for a newcomer: an introduction, and more by estimator or name."""

    introduction: str = ""
    headings: dict[str, str] = {}
    remarks: dict[str, str] = {}
    meanings: dict[str, str] = {}


def outline(pipeline: Pipeline, captions: Captions) -> dict[str, Any]:
    settings, windows = pipeline.input, pipeline.slicing.windows
    return {
        "name": pipeline.name,
        "introduction": captions.introduction or pipeline.description,
        "statuses": {s: (s.replace("_", " "), tone, s.words) for s, tone in TONES.items()},
        "sensitive": pipeline.boundary.sensitive,
        "zone": pipeline.slicing.clock.zone.key if pipeline.slicing.clock else "UTC",
        "slicing": [*_uses(settings)],
        "windows": windows and f"Windows of {settings.window}, in {windows.zone} time",
        "baseline": ", ".join(f"{name} = {value}" for name, value in settings.compare.items()),
        "estimators": [_estimator(pipeline, name, captions) for name in pipeline.estimators],
    }


def _uses(settings: InputSection) -> Iterator[tuple[str, str]]:
    """The fields that every estimator depends on, and how."""
    for name, given in settings.where.items():
        values = map(msgspec.json.encode, given if isinstance(given, tuple) else [given])
        yield name, f"keeps only {b' or '.join(values).decode()}"
    yield from ((name, "names the group") for name in settings.group_by)
    if settings.time:
        yield settings.time, "sets the window" if settings.window else "dates any change"
    if settings.unit:
        yield settings.unit, f"tells whose event it is, as a hash into {BUCKETS} buckets"


def _estimator(pipeline: Pipeline, name: str, captions: Captions) -> dict[str, Any]:
    estimator = pipeline.estimators[name]
    fields = list(dict.fromkeys(field.name for field in pipeline.fields_of(name)))
    return {
        "name": name,
        "type": pipeline.settings[name].__struct_config__.tag,
        "does": estimator.describe(),
        "subject": subject(pipeline, name),
        "treatment": treatment(pipeline, name),
        "answers": crossed_answers(estimator),
        "shape": estimator.spec.shape,
        "size": 0 if estimator.spec.shape else len(estimator.read([])[0].estimates),
        "heading": captions.headings.get(name),
        "remark": captions.remarks.get(name),
        "meanings": [*{**estimator.spec.meanings, **captions.meanings}.items()],
        "fields": fields,
        "steps": [_step(pipeline, step) for step in dict.fromkeys(_steps(estimator))],
    }


def _steps(operator: Operator) -> Iterator[Transform]:
    for source in operator.inputs:
        if not isinstance(source, Field):
            yield from (*_steps(source), source)


def _step(pipeline: Pipeline, step: Transform) -> dict[str, Any]:
    return {"name": pipeline.names[step], "does": step.describe(), "epsilon": step.epsilon}
