"""Says beforehand what an edit of the pipeline file will do to the saved state."""

import shlex
from collections.abc import Iterator

from rich.console import RenderableType

from ..pipeline import Pipeline
from ..pipeline.edits import Effect
from ..state.edits import edit_of, sealed_settings, settings_key
from ..state.snapshots import PERSON
from .tables import plain, table


def describe_edit(old: Pipeline, new: Pipeline) -> Iterator[RenderableType]:
    """As it would be decided for a snapshot that `old` has saved."""
    edit = edit_of(new, {settings_key(0): sealed_settings(old)}, 0)
    effects = {name: edit.effect(name, own) for name, own in old.fingerprints.states.items()}
    if old.limit.person and old.limit.meaning != new.limit.meaning:
        effects[PERSON] = Effect("restarts", ("the people who were counted cannot be told again",))
    grid = table("estimator", "state", "because")
    for column in grid.columns:
        column.justify, column.no_wrap = "left", False
    for name, (action, changes, *_) in effects.items():
        unnamed = "nothing changes" if action == "keeps" else "its settings change"
        grid.add_row(plain(name), action, plain("; ".join(changes) or unnamed))
    for name in (name for name in new.estimators if name not in effects):
        grid.add_row(plain(name), "starts", "it is new")
    yield from (plain(f"{new.name}: the pipeline is valid", "bold"), "", grid, "")
    if resets := [
        f"--reset {shlex.quote(n)}" for n, e in effects.items() if e.action == "restarts"
    ]:
        yield plain(f"This edit discards state, so it needs {' '.join(resets)}", "yellow")
    else:
        yield "This edit needs no reset."
    if old.kafka and new.kafka and old.kafka.state_topic != new.kafka.state_topic:
        yield plain("But `serve` will not find that state, as the state topic changes.", "yellow")
