"""The results as tables for a terminal."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

from msgspec import UNSET
from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from hushstream.operators.advice import Situation
from hushstream.operators.codes import Status
from hushstream.operators.display import MOST_ROWS, figure, settings_text
from hushstream.operators.estimators.differences import Difference
from hushstream.operators.findings import Estimate, notes_on

from ..engine.results import Result, Results, Window, lead_first, window_labels
from ..pipeline import Pipeline
from .situation import situation_of

FILE_WIDTH = 200


def plain(text: str, style: str = "") -> Text:
    """A user's text, with no markup read and no control character obeyed."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), style)


def table(*headings: str) -> Table:
    """An empty table, with names on the left and figures on the right. Cells wrap, uncut."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, heading in enumerate(headings):
        grid.add_column(plain(heading), justify="right" if position else "left", overflow="fold")
    return grid


def print_results(results: Results, pipeline: Pipeline, command: Situation) -> None:
    """Print the results as tables, at a fixed width if the output is a file or a pipe."""
    view = results_view(results, partial(situation_of, pipeline, command=command))
    Console(width=None if sys.stdout.isatty() else FILE_WIDTH).print(view)


def results_view(
    results: Results, situation: Callable[[str], Situation] = lambda _: Situation.UNKNOWN
) -> RenderableType:
    """`situation` gives that of each estimator."""
    title, *lines = results.summary_lines()
    parts: list[RenderableType] = [plain(title, "bold"), *map(plain, lines)]
    usage = results.usage()
    for operator, grouped in groupby(results.results, lambda result: result.operator):
        methods = list(grouped)
        sliced = any(result.group or result.window for result in methods)
        privacy = "" if methods[0].epsilon is None else f", epsilon {methods[0].epsilon:g}"
        privacy += " against the operator" * bool(results.privacy.crowd)
        parts += [
            "",
            plain(operator, "bold cyan")
            + plain(f"  {usage[operator][0]:,} events{privacy}", "dim"),
        ]
        parts += (_slices_view if sliced else _operator_view)(methods, situation(operator))
    return Group(*parts)


def estimates_table(methods: Sequence[Result]) -> Table:
    first, *others = lead_first(methods)
    projects = any(estimate.projected is not UNSET for estimate in first.estimates.values())
    headings = ["projected"] if projects else [str(result.method) for result in others]
    grid = table("", first.method or "estimate", "95% interval", *headings)
    for name, estimate in first.abridged(MOST_ROWS):
        values = [figure(result.estimates[name].value, estimate.stderr) for result in others]
        if estimate.projected is not UNSET:
            values.append(figure(estimate.projected, estimate.stderr))
        grid.add_row(
            plain(name), first.value_text(name, estimate), estimate.interval_text(), *values
        )
    return grid


def convergence_table(methods: Sequence[Result]) -> Table:
    grid = table("method", "loss", "stderrs from newton", "active", "changes", "events since")
    for result in methods:
        if convergence := result.convergence:
            grid.add_row(
                result.method,
                "-" if convergence.loss is None else f"{convergence.loss:.5g}",
                "-" if convergence.distance is None else f"{convergence.distance:.1f}",
                str(sum(constraint.active for constraint in result.constraints or ())),
                f"{convergence.active_set_changes:,}",
                f"{convergence.stable_events:,}",
            )
    return grid


def _operator_view(methods: Sequence[Result], situation: Situation) -> Iterator[RenderableType]:
    yield estimates_table(methods)
    if len(shown := methods[0].abridged(MOST_ROWS)) < len(methods[0].estimates):
        yield plain(f"note: these are the {len(shown)} largest; --json has all", "yellow")
    if answered := methods[0].answered:
        share = f"{figure(answered.value, answered.stderr)} ({answered.interval_text()})"
        yield plain(f"among those who answered, whose share is {share}")
    if limit := methods[0].detection_limit:
        yield plain(f"note: a term with a share under about {limit:.2g} may be missed", "yellow")
    if (nonzero := methods[0].nonzero) is not UNSET:
        yield plain(f"{nonzero:,} weights are not 0")
    for name, curve in (lead_first(methods)[0].curves or {}).items():
        grid = table(f"{name} at", f"effect beside {curve.knots[0]:g}", "95% interval")
        for knot, own in zip(curve.knots[1:], curve.effects[1:], strict=True):
            grid.add_row(f"{knot:g}", figure(own.value, own.stderr), own.interval_text())
        yield from ("", grid)
    if (lead := lead_first(methods)[0]).too_wide:
        yield plain(f"note: {lead.width_note()}", "yellow")
    for _, words in notes_on(methods, situation):
        yield plain(f"note: {words}", "yellow")
    if methods[0].constraints:
        yield from ("", _constraints_table(methods))
    if methods[0].convergence:
        yield from ("", convergence_table(methods))
    yield from _race_view(lead_first(methods)[0])


def _race_view(result: Result) -> Iterator[RenderableType]:
    if not (standings := result.standings()):
        return
    grid = table("race", "recent loss", "behind the leader")
    for own in standings:
        grid.add_row(plain(own.candidate), own.loss, own.gap, style="bold" if own.leads else None)
    yield from ("", grid)
    if len(standings) < (size := len(result.race or ())):
        yield plain(
            f"note: these are the best {len(standings)} of {size}; --json has all", "yellow"
        )


def _slices_view(results: Sequence[Result], situation: Situation) -> Iterator[RenderableType]:
    """A row for each estimate of each group and window, by the first method, newest last."""
    method = lead_first(results)[0].method
    shown = [result for result in results if result.method == method]
    rows = [(result, *named) for result in shown for named in _listed_estimates(result)]
    keys = ["window"] * any(r.window for r in results) + ["group"] * any(r.group for r in results)
    noted = ["notes"] * any(result.warnings for result in shown)
    compares = ["difference", "its interval", "verdict"] * any(r.differences for r in shown)
    sizes = ["events", *["answered"] * any(result.answered for result in shown)]
    sizes += ["epsilon for readers"] * any(result.epsilon_for_readers for result in shown)
    sizes += ["chosen"] * any(result.chosen for result in shown)
    grid = table(*keys, *sizes, "", method or "estimate", "95% interval", *compares, *noted)
    grid.columns[0].no_wrap = keys[0] == "window"
    labels = window_labels(result.window for result in shown if result.window)
    starts: dict[Window | None, str] = {
        w: f"{text}{'' if w.closed else ' (open)'}" for w, text in labels.items()
    }
    previous = None
    for result, name, estimate in rows[-MOST_ROWS:]:
        place = {
            "window": starts.get(result.window, "(none)"),
            "group": result.group_label or "(all)",
        }
        share = figure(result.answered.value, result.answered.stderr) if result.answered else "-"
        readers = f"{result.epsilon_for_readers:g}" if result.epsilon_for_readers else "-"
        figures = {"events": f"{result.n:,}", "answered": share, "epsilon for readers": readers}
        figures["chosen"] = settings_text(result.chosen or {}) or "-"
        counts = [figures[size] for size in sizes]
        about = [*(place[key] for key in keys), *counts]
        heads = [""] * len(about) if result is previous else about
        notes = " ".join(
            code
            for code in result.warnings
            if (name in names if (names := result.subjects_of(code)) else result is not previous)
        )
        interval = estimate.interval_text() + " (too wide)" * (name in result.too_wide)
        cells = *heads, name, result.value_text(name, estimate), interval
        found = (result.differences or {}).get(name)
        grid.add_row(
            *map(plain, [*cells, *_difference_cells(found)[: len(compares)], *[notes] * len(noted)])
        )
        previous = result
    yield grid
    if len(rows) > MOST_ROWS:
        yield plain(
            f"note: these are the last {MOST_ROWS} of {len(rows):,} rows; --json has all", "yellow"
        )
    for code, words in sorted(notes_on(shown, situation)):
        yield plain(f"{code}: {words}", "yellow")
    if any(result.status == Status.COLLECTING for result in shown):
        yield plain(f"note: {Status.COLLECTING.words}", "yellow")


def _listed_estimates(result: Result) -> list[tuple[str, Estimate]]:
    """One blank row stands for all of a crowd's that are not shown."""
    return [("", Estimate())] if result.epsilon_for_readers is None else result.tabulated(MOST_ROWS)


def _difference_cells(found: Difference | None) -> list[str]:
    if not found:
        return [""] * 3
    interval = Estimate(found.value, found.stderr, found.lower, found.upper).interval_text()
    return [figure(found.value, found.stderr), interval, found.verdict]


def _constraints_table(methods: Sequence[Result]) -> Table:
    first, *others = lead_first(methods)
    ordered = [first, *others]
    grid = table("constraint", "verdict", "multiplier", *(str(result.method) for result in ordered))
    for statuses in zip(*(result.constraints or () for result in ordered), strict=True):
        name, verdict, multiplier = statuses[0].name, statuses[0].verdict, statuses[0].multiplier
        marks = ["active" if status.active else "" for status in statuses]
        grid.add_row(plain(name), verdict, f"{multiplier:.3g}" if multiplier else "", *marks)
    return grid
