"""Draws an experiment's figure for the docs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parents[2] / "docs" / "figures"
COLOURS = {"newton": "#1f6fd0", "rda": "#0a9470", "dual_averaging": "#c77700", "sgd": "#b0368c"}


@contextmanager
def figure(name: str, panels: int, **options: Any) -> Iterator[list[Any]]:
    """Yields the axes, side by side."""
    from matplotlib.figure import Figure

    drawing = Figure((max(6.5, 3.8 * panels), 3.4), dpi=100, layout="constrained")
    (axes,) = drawing.subplots(1, panels, squeeze=False, **options)
    yield list(axes)
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    axes[0].legend(frameon=False, fontsize="small")
    FOLDER.mkdir(parents=True, exist_ok=True)
    drawing.savefig(FOLDER / f"{name}.png", metadata={"Software": None})
