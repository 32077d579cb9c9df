"""What an estimator's numbers are about, in plain words: its target, and what is done to inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hushstream.operators.contract import (
    Field,
    Operator,
    Transform,
    fields_behind,
    subject_of,
    upstream,
)
from hushstream.operators.domains import OTHER, Ball, Ranges
from hushstream.operators.encoders.bins import Bins
from hushstream.operators.encoders.cross import Cross
from hushstream.operators.encoders.one_hot import OneHot
from hushstream.operators.encoders.series import Series
from hushstream.operators.encoders.spline import Spline
from hushstream.operators.encoders.threshold import Threshold
from hushstream.operators.optimizers.settings import OptimizerSettings
from hushstream.operators.privacy.privatizer import Privatizer
from hushstream.operators.private_models.gradient import Gradient
from hushstream.operators.private_models.influence import Influence

from ...pipeline import Pipeline

MOST_NAMED = 6
SHAPES = {
    "histogram": "The share of each value of {}.",
    "terms": "The commonest values of {}, with their shares.",
    "crosstab": "A cross table of {}.",
    "distribution": "How the values of {} are spread.",
    "density": "How the values of {} are spread.",
}
LOSSES = {
    "squared": "Predicts the mean of {target}, by least squares.",
    "huber": "Predicts {target}, by a loss that resists outliers.",
    "quantile": "Predicts the {q:g} quantile of {target}.",
    "logistic": "Predicts the chance that {question}. The coefficients are in log odds.",
    "poisson": "Predicts the mean of {target}, a count. The coefficients are on the log scale.",
    "min_variance": "The weights of {features} whose sum varies least.",
    "mean_variance": "The weights of {features} that best trade the mean return for its variance.",
    "log_return": "The weights of {features} under which the return compounds fastest.",
}
SKIPPED = "An event that lacks {} is skipped."
MISSING = {
    None: SKIPPED,
    "hide": "A missing {} counts as no answer, and the estimate is among those who answered.",
    "show": "An event that lacks {} sends no report, so the estimate is among those who answered.",
}

Rule = tuple[str, str]
"""A sentence with a place for fields, and one field of which it holds."""


def subject(pipeline: Pipeline, name: str) -> str:
    """What it estimates. Empty where the meanings of its estimates say that."""
    estimator, settings = pipeline.estimators[name], pipeline.settings[name]
    steps = upstream(estimator.inputs)
    private = next((own for own in steps if isinstance(own, Gradient | Influence)), None)
    target = (private or estimator).inputs[-1]
    if isinstance(private, Influence):
        return f"Effects on the chance that {_question(target)}, in log odds."
    if not isinstance(settings, OptimizerSettings):
        return SHAPES.get(estimator.spec.shape or "", "").format(_fields_of(estimator))
    words = LOSSES.get(settings.loss, "Predicts {target}.").format(
        target=_quantity(target),
        question=_question(target),
        features=_listed(settings.features, "and"),
        q=getattr(settings, "q", None) or 0.5,
    )
    if settings.offset:
        words += f" The offset {settings.offset!r} enters with its coefficient fixed at 1."
    return words + f" Events are weighted by {settings.weight!r}." * bool(settings.weight)


def treatment(pipeline: Pipeline, name: str) -> list[str]:
    """What is clipped, and what a missing or unlisted value counts as."""
    fields: dict[str, list[str]] = {}
    for sentence, field in _rules(pipeline.estimators[name], pipeline, SKIPPED):
        fields.setdefault(sentence, []).append(field)
    return [sentence.replace("{}", _listed(own, "or"), 1) for sentence, own in fields.items()]


def crossed_answers(estimator: Operator) -> list[list[str]] | None:
    """Of a cross table: each question's answers, as the names of its estimates have them."""
    return next((s.answers for s in upstream(estimator.inputs) if isinstance(s, Cross)), None)


def _rules(operator: Operator, pipeline: Pipeline, missing: str) -> Iterator[Rule]:
    if isinstance(operator, Privatizer):
        missing = MISSING[operator.missing]
    yield from _limits(operator)
    for source in operator.inputs:
        if isinstance(source, Transform):
            yield from _rules(source, pipeline, missing)
        elif source.kind != "time":
            if source.categories and isinstance(operator, Privatizer | Cross):
                yield f"An unlisted value of {{}} counts as {OTHER!r}.", source.name
            if source.kind == "text":
                yield f"A value of {{}} is cut to its first {source.longest} bytes.", source.name
            if ends := pipeline.input.valid.get(source.name):
                yield f"An event whose {{}} is outside {_span(*ends)} is skipped.", source.name
            yield _if_missing(source) or missing, source.name


def _limits(operator: Operator) -> Iterator[Rule]:
    """What this step loses of its fields' values."""
    name = subject_of(operator)
    match operator:
        case Privatizer(domain=Ball() as ball):
            length = _number(ball.highest[0])
            yield f"The vector of {_fields_of(operator)} is clipped to a length of {length}.", ""
        case Privatizer(domain=Ranges() as ends):
            yield from _clipped(operator.inputs, ends.lowest.tolist(), ends.highest.tolist())
        case Gradient(rows=rows) | Influence(rows=rows):
            yield from _clipped(rows.inputs, rows.lowest.tolist(), rows.highest.tolist())
        case Series():
            yield from _clipped(operator.inputs, [operator.lowest], [operator.highest])
        case Bins(edge_names=edges):
            some = edges if len(edges) <= 2 * MOST_NAMED else [*edges[:3], "…", *edges[-2:]]
            yield f"Only the bin of {{}} is known, with edges at {', '.join(some)}.", name
        case Spline(knots=knots) if operator.shape not in ("convex", "concave"):
            yield f"The curve of {{}} is flat outside {_span(knots[0], knots[-1])}.", name
        case OneHot():
            yield "An unlisted value of {} gives no feature.", name


def _clipped(
    sources: Sequence[Field | Transform], lowest: Sequence[float], highest: Sequence[float]
) -> Iterator[Rule]:
    at = 0
    for source in sources:
        if isinstance(source, Field) and source.kind == "number":
            span = _span(lowest[at], highest[at])
            yield f"A value of {{}} is clipped to the range {span}.", source.name
        at += len(source.labels) or 1


def _if_missing(field: Field) -> str | None:
    if field.kind == "token":
        return "A missing {} gives no feature."
    if (default := field.default) is None:
        return None
    if field.kind == "category":
        return f"A missing {{}} counts as {(*field.categories, OTHER)[int(default)]!r}."
    words = {"yes_no": "yes" if default else "no", "text": "no term"}
    return f"A missing {{}} counts as {words.get(field.kind, _number(default))}."


def _quantity(target: Field | Transform) -> str:
    if isinstance(target, Privatizer):
        return _quantity(target.inputs[0])
    if isinstance(target, Threshold):
        return f"whether {_question(target)}"
    return repr(target.name) if isinstance(target, Field) else _fields_of(target)


def _question(target: Field | Transform) -> str:
    if isinstance(target, Privatizer):
        return _question(target.inputs[0])
    if isinstance(target, Threshold):
        return f"{_fields_of(target)} is {target.question.removeprefix('equals ')}"
    return f"{_quantity(target)} is yes"


def _fields_of(operator: Operator) -> str:
    return _listed([field.name for field in fields_behind(operator.inputs)], "and")


def _number(value: float) -> str:
    return f"{value:,.12g}"


def _span(lowest: float, highest: float) -> str:
    return f"{_number(lowest)} to {_number(highest)}"


def _listed(names: Sequence[str], conjunction: str) -> str:
    names = [*map(repr, dict.fromkeys(names))]
    if len(names) > MOST_NAMED:
        names[MOST_NAMED - 1 :] = [f"{len(names) - MOST_NAMED + 1:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
