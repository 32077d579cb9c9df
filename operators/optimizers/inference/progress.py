"""How a method has fared: the loss of its predictions, and how often its active set changed."""

from collections.abc import Sequence

from msgspec import Struct

from ...arrays import Floats
from ...findings import Convergence, known
from ..problem.problem import Problem


class Progress(Struct):
    """One method's running loss on a stream, and its count of changes of the active set.

    `published` is the estimate at the start of this stage, which predicts until its end.
    """

    published: Floats
    changed_at: int
    changes: int = 0
    loss: float = 0.0
    predicted: int = 0

    def score(self, problem: Problem, predictions: Floats, targets: Floats, rows: Floats) -> None:
        self.loss += problem.total_loss(self.published, predictions, targets, rows)
        self.predicted += len(targets)

    def count_changes(self, times: int, last_event: int) -> None:
        self.changes, self.changed_at = self.changes + times, last_event


def convergence(
    streams: Sequence[tuple[Progress, int]], distance: float, excess: float = 0.0
) -> Convergence:
    """From each stream's progress and length. Changes add up, and the least stable one counts.

    `excess` is how much more the method's point loses than the fit whose predictions were scored.
    """
    predicted = sum(progress.predicted for progress, _ in streams)
    loss = sum(progress.loss for progress, _ in streams)
    return Convergence(
        loss=known(loss / predicted + excess) if predicted else None,
        distance=known(distance),
        active_set_changes=sum(progress.changes for progress, _ in streams),
        stable_events=min((n - progress.changed_at for progress, n in streams), default=0),
    )
