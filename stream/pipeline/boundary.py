"""The privacy boundary: no field may reach the results both through a privatizer and around it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hushstream.operators.contract import Estimator, Field, Operator, Transform
from hushstream.operators.errors import suggestion

from ..errors import problem_at
from .slicing.windows import TIMESTAMP


class Boundary(NamedTuple):
    """A pipeline's fields, by whether privacy noise stands between them and the results."""

    sensitive: tuple[str, ...]
    """Fields that the results depend on only through privatizers."""
    exposed: tuple[str, ...]
    """Fields that they depend on exactly."""


def draw_boundary(
    operators: Mapping[str, Operator], slicing: Mapping[Field, str], unprotected: Sequence[str]
) -> Boundary:
    privatized: dict[str, str] = {}
    exposed: dict[str, str] = {}
    for name, operator in operators.items():
        if isinstance(operator, Estimator):
            exposed |= {field.name: f"operators.{name}" for field in raw_fields(operator)}
        elif isinstance(operator, Transform) and operator.epsilon is not None:
            privatized |= {field.name: name for field in raw_fields(operator)}
    exposed |= {field.name: f"input.{key}" for field, key in slicing.items()}

    for field in unprotected:
        if field not in privatized and field not in exposed:
            hint = suggestion(field, privatized)
            raise problem_at("input.unprotected", f"no operator reads {field!r}{hint}")
    for field, privatizer in privatized.items():
        if field in exposed and field not in unprotected:
            raise problem_at(
                exposed[field],
                f"reads {field!r} as it is, which undoes the privatizer {privatizer!r}; "
                "stop reading it there, or list it in [input] unprotected",
            )
    return Boundary(tuple(field for field in privatized if field not in exposed), tuple(exposed))


def raw_fields(operator: Operator) -> Iterator[Field]:
    """The fields that reach an operator without passing a privatizer. A timestamp is no field."""
    for source in operator.inputs:
        if isinstance(source, Field):
            yield from [source] if source != TIMESTAMP else ()
        elif source.epsilon is None:
            yield from raw_fields(source)
