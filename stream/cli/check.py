"""`hushstream check`"""

from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.filesize import decimal
from rich.table import Table

from hushstream.operators.contract import Field

from ..monitoring.tables import plain, table
from ..pipeline import Pipeline, load_pipeline
from .options import PipelinePath

EVENT_COUNTS = (1_000, 10_000, 100_000, 1_000_000)
MOST_NAMES = 12


def check(pipeline_path: PipelinePath) -> None:
    """Validate a pipeline file, and say what it costs and what to expect."""
    pipeline = load_pipeline(pipeline_path)
    console = Console()
    for part in _account(pipeline):
        console.print(part)


def _account(pipeline: Pipeline) -> Iterator[RenderableType]:
    yield from (plain(f"{pipeline.name}: the pipeline is valid", "bold"), "", _chain(pipeline), "")
    yield from _privacy(pipeline)
    precision = table("95% error after", *(f"{events:,} events" for events in EVENT_COUNTS))
    for name, estimator in pipeline.estimators.items():
        errors = [estimator.precision(events) for events in EVENT_COUNTS]
        if all(errors):
            precision.add_row(plain(name), *errors)
    if precision.rows:
        yield from ("", precision)
        yield "That is for one look. Intervals that are safe to watch are about twice as wide."
    state = sum(estimator.most_state_bytes() for estimator in pipeline.estimators.values())
    yield from ("", f"State: at most {decimal(state)} for each partition.")


def _chain(pipeline: Pipeline) -> Table:
    grid = table("operator", "reads", "does")
    for column in grid.columns:
        column.justify = "left"
    for name, operator in pipeline.operators.items():
        inputs = [s.name if isinstance(s, Field) else pipeline.names[s] for s in operator.inputs]
        grid.add_row(plain(name), plain(_listed(inputs)), plain(operator.describe()))
    return grid


def _privacy(pipeline: Pipeline) -> Iterator[RenderableType]:
    sensitive, exposed = pipeline.boundary
    shares = " + ".join(f"{epsilon:g} ({name})" for name, epsilon in pipeline.epsilons.items())
    total = (
        f"{pipeline.epsilon_per_event:g} = {shares}" if shares else "none, as nothing is privatized"
    )
    yield plain(f"Epsilon per event: {total}")
    yield plain(f"Sensitive fields: {_listed(sensitive)}")
    yield plain(f"Exposed fields, on which results depend exactly: {_listed(exposed)}")
    telling = [f.name for f in pipeline.fields if f.name in sensitive and f.default is None]
    if telling:
        yield plain(
            f"A skip shows that {' or '.join(dict.fromkeys(telling))} was missing. "
            "To hide that, set `default` on the operator that reads the field."
        )


def _listed(names: list[str] | tuple[str, ...]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more or "none"
