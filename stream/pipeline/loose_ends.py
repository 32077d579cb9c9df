"""Refuses a pipeline in which something is named and never read, as a misspelling leaves it."""

from collections.abc import Mapping

from hushstream.operators.contract import (
    Estimator,
    Field,
    Operator,
    Settings,
    Transform,
    fields_behind,
    upstream,
)
from hushstream.operators.errors import nearest, suggestion
from hushstream.operators.privacy.privatizer import Privatizer
from hushstream.operators.protocols import Steers

from ..errors import PipelineError, problem_at
from .sections import InputSection


def refuse_loose_ends(
    operators: Mapping[str, Operator],
    settings: Mapping[str, Settings],
    slicing: Mapping[Field, str],
    section: InputSection,
) -> None:
    """`slicing` has the fields that [input] reads, each with its key."""
    read = [source for operator in operators.values() for source in operator.inputs]
    estimators = [operator for operator in operators.values() if isinstance(operator, Estimator)]
    for name, transform in operators.items():
        if not isinstance(transform, Transform):
            continue
        if transform not in read:
            raise _unread(name, operators, settings)
        steering = [isinstance(e, Steers) for e in estimators if transform in upstream(e.inputs)]
        if transform.follows and steering != [True]:
            problem = f"must feed, through a privatizer, exactly one {transform.follows.makers}"
            raise problem_at(f"operators.{name}", problem)
    for field, key in slicing.items():
        if field.name in operators:
            raise problem_at(f"input.{key}", f"{field.name!r} is an operator, not an event field")
    fields = [source.name for source in (*read, *slicing) if isinstance(source, Field)]
    for array in section.arrays.keys() - set(fields):
        raise problem_at("input.arrays", f"no operator reads {array!r}{suggestion(array, fields)}")
    if not estimators:
        raise problem_at("operators", "needs at least one estimator")
    _refuse_half_hidden({n: o for n, o in operators.items() if isinstance(o, Privatizer)})


def _refuse_half_hidden(privatizers: Mapping[str, Privatizer]) -> None:
    """That a field has no value is hidden only if no other privatizer of it shows that."""
    lacking = [
        (field.name, name, privatizer.hides)
        for name, privatizer in privatizers.items()
        for field in fields_behind(privatizer.inputs)
        if field.default is None
    ]
    hidden = {field: name for field, name, hides in lacking if hides}
    for field, name, hides in lacking:
        if field in hidden and not hides:
            problem = f"would show when {field!r} has no value, which {hidden[field]!r} hides"
            raise problem_at(
                f"operators.{name}", f'{problem}; give it missing = "hide" or a default'
            )


def _unread(
    name: str, operators: Mapping[str, Operator], settings: Mapping[str, Settings]
) -> PipelineError:
    """Any name that is no operator's passes for an event field, so a slip shows up here."""
    later = {
        source.name: reader
        for reader in [*operators][[*operators].index(name) + 1 :]
        for source in operators[reader].inputs
        if isinstance(source, Field)
    }
    if slip := nearest(name, later):
        problem = f"{slip!r} is no operator, and nothing reads {name!r} (did you mean {name!r}?)"
        return problem_at(f"operators.{later[slip]}.input", problem)
    suspects = [
        f"operators.{reader}.input is {field!r}, which is no operator"
        for field, reader in later.items()
        if getattr(settings[reader], "input", None) == field
        and isinstance(operators[reader], Estimator)
    ]
    problem = "; ".join(["no later operator has it as its input", *suspects])
    return problem_at(f"operators.{name}", problem)
