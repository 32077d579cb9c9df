"""`hushstream check`"""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console, RenderableType
from rich.table import Table

from hushstream.operators.contract import Field
from hushstream.operators.estimators.intervals import (
    error_after,
    events_needed,
    events_to_tell,
    one_look,
)
from hushstream.operators.privacy.mechanisms.mechanism import least_guessing_error

from ..client.javascript import client_script
from ..client.manifest import manifest
from ..files.atomic import replacing
from ..files.public import load_public_files
from ..monitoring.edits import describe_edit
from ..monitoring.epsilon_needed import least_epsilon
from ..monitoring.forecast import forecast, precisions
from ..monitoring.privacy_statement import listed, privacy_statement
from ..monitoring.sampling_advice import describe_sampling
from ..monitoring.state_size import describe_state_size, state_size_advice
from ..monitoring.tables import plain, table
from ..pipeline import Pipeline, load_pipeline
from .options import PipelinePath, positive

EVENT_COUNTS = (1_000, 10_000, 100_000, 1_000_000)
USUAL_PRECISION = 0.01  # Of an estimate's span.
NO_PRECISION = "No estimate's precision is known in advance."


def check(
    pipeline_path: PipelinePath,
    precision: Annotated[
        float | None,
        typer.Option(metavar="X", callback=positive, help="Count the events needed for ±X."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the manifest that a client needs.")
    ] = False,
    write_client: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write client.js and manifest.json, for a web page."),
    ] = None,
    people: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=10**10, help="Give the intervals and epsilons for N people."
        ),
    ] = None,
    epsilon_for_readers: Annotated[
        float,
        typer.Option(
            metavar="X",
            min=0.01,
            max=20,
            callback=positive,
            help="With --people, what a crowd should give.",
        ),
    ] = 1,
    average_level: Annotated[
        bool, typer.Option("--average-level", help="Add this weaker measure, which is no promise.")
    ] = False,
    difference: Annotated[
        float | None,
        typer.Option(
            metavar="X", callback=positive, help="Count the events to see this difference."
        ),
    ] = None,
    reports_per_day: Annotated[
        float, typer.Option(metavar="N", callback=positive, help="How many events one person has.")
    ] = 1,
    against: Annotated[
        Path | None,
        typer.Option(metavar="OLD", help="Say what this edit of the file OLD does to saved state."),
    ] = None,
) -> None:
    pipeline = load_pipeline(pipeline_path)
    if against:
        if write_client or as_json:
            raise typer.BadParameter(
                "cannot go with --json or --write-client", None, None, "--against"
            )
        for part in describe_edit(load_pipeline(against), pipeline):
            Console().print(part)
        return
    if write_client:
        _write_client(pipeline, write_client)
    if as_json:
        print(_manifest_text(pipeline), end="")
    if write_client or as_json:
        return
    load_public_files(pipeline)
    console = Console()
    for part in _account(pipeline, precision, people, reports_per_day, average_level):
        console.print(part)
    if difference or pipeline.input.compare:
        with one_look(bool(pipeline.crowd)):
            console.print("", _comparison(pipeline, difference or precision))
    for part in forecast(pipeline, people, epsilon_for_readers) if people else ():
        console.print(part)


def _manifest_text(pipeline: Pipeline) -> str:
    return json.dumps(manifest(pipeline), indent=2) + "\n"


def _write_client(pipeline: Pipeline, folder: Path) -> None:
    # The script goes first, as it reads older manifests too.
    contents = {"client.js": client_script(), "manifest.json": _manifest_text(pipeline).encode()}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        with replacing(folder / name, private=False) as file:
            file.write(content)
        typer.echo(f"wrote {folder / name}", err=True)


def _account(
    pipeline: Pipeline,
    wanted: float | None,
    people: int | None,
    reports_per_day: float,
    levels: bool,
) -> Iterator[RenderableType]:
    yield from (plain(f"{pipeline.name}: the pipeline is valid", "bold"), "", _chain(pipeline), "")
    yield from _cost(pipeline, levels)
    yield from map(plain, describe_sampling(pipeline))
    yield from map(plain, privacy_statement(pipeline, reports_per_day))
    yield from _precision(pipeline, wanted)
    yield from _epsilon_needed(pipeline, wanted, people) if people else ()
    yield from ("", *describe_state_size(pipeline))
    if advice := state_size_advice(pipeline):
        yield plain(f"Warning: {advice}.", "yellow")


def _chain(pipeline: Pipeline) -> Table:
    grid = table("operator", "reads", "does")
    for column in grid.columns:
        column.justify = "left"
    for name, operator in pipeline.operators.items():
        inputs = [s.name if isinstance(s, Field) else pipeline.names[s] for s in operator.inputs]
        grid.add_row(plain(name), plain(listed(inputs)), plain(operator.describe()))
    return grid


def _cost(pipeline: Pipeline, with_levels: bool) -> Iterator[RenderableType]:
    if not pipeline.privatizers:
        yield "Epsilon per event: none, as nothing is privatized"
        return
    levels = {name: own.mechanism.average_level for name, own in pipeline.privatizers.items()}
    costs = [(name, epsilon, levels[name]) for name, epsilon in pipeline.epsilons.items()]
    most = max(sum(levels[name] for name in subset) for subset in pipeline.sampling.subsets)
    costs.append(("per event", pipeline.epsilon_per_event, most))
    heading = "cost against the operator" if pipeline.crowd else "privacy cost"
    grid = table(heading, "epsilon", *["average level"] * with_levels, "least guessing error")
    for row, (name, epsilon, level) in enumerate(costs, 1):
        error = f"{100 * least_guessing_error(epsilon):.3g}%"
        style = "bold" if row == len(costs) else None
        grid.add_row(
            plain(name), f"{epsilon:g}", *[f"{level:.3g}"] * with_levels, error, style=style
        )
    yield grid
    if with_levels:
        yield "The average level is what a typical report shows. Only epsilon is a promise."
    yield from ("Whoever guesses between two equally likely inputs errs at least that often.", "")


def _precision(pipeline: Pipeline, wanted: float | None) -> Iterator[RenderableType]:
    errors = table("95% error, one look", "of the", *(f"n={events:,}" for events in EVENT_COUNTS))
    ways = _ways_to_look(pipeline)
    needs = table("events needed", "for", *ways)
    for name, precision, share in precisions(pipeline):
        deviation, error = precision.deviation, wanted or USUAL_PRECISION * precision.span
        after = (
            f"±{_rough(error_after(deviation, events) / share**0.5)}" for events in EVENT_COUNTS
        )
        errors.add_row(plain(name), precision.measure, *after)
        counts = (events_needed(deviation, error, own) / share for own in ways.values())
        needs.add_row(plain(name), f"±{error:.3g}", *(_rough(max(n, 1)) for n in counts))
    if errors.rows:
        yield from ("", errors, "", needs)


def _ways_to_look(pipeline: Pipeline) -> dict[str, bool]:
    """Each with whether it is watching, which a crowd's results do not allow."""
    return {"looking once": False} | ({} if pipeline.crowd else {"watching throughout": True})


def _epsilon_needed(
    pipeline: Pipeline, wanted: float | None, people: int
) -> Iterator[RenderableType]:
    ways = _ways_to_look(pipeline)
    grid = table(f"epsilon needed by {people:,} people", "for", *ways)
    for name, estimator in pipeline.estimators.items():
        if pipeline.epsilon_of(name) and (precision := estimator.spec.precision):
            error = wanted or USUAL_PRECISION * precision.span
            found = (
                least_epsilon(pipeline, name, error, people, watched) for watched in ways.values()
            )
            grid.add_row(
                plain(name), f"±{error:.3g}", *(f"{e:g}" if e else "too few people" for e in found)
            )
    yield from ("", grid if grid.rows else NO_PRECISION)


def _comparison(pipeline: Pipeline, wanted: float | None) -> RenderableType:
    groups = pipeline.slicing.groups
    others = max(1, math.prod(len(field.categories) for field in groups.fields) - 1)
    grid = table(f"to tell {others + 1} groups apart 9 times in 10", "by", "events in each")
    for name, estimator in pipeline.estimators.items():
        if precision := estimator.spec.precision:
            difference = wanted or USUAL_PRECISION * precision.span
            comparisons = others * max(1, len(estimator.read([])[0].estimates))
            events = events_to_tell(precision.deviation, difference, comparisons)
            events /= pipeline.share_of(name)
            grid.add_row(plain(name), f"{difference:.3g}", _rough(max(events, 1)))
    return grid if grid.rows else NO_PRECISION


def _rough(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.0f}" if 10 <= number < 1e12 else f"{number:.2g}"
