"""How a method has fared: the loss of its predictions, and how often its active set changed."""

from collections.abc import Sequence

from msgspec import Struct

from ..arrays import Floats
from ..findings import Convergence, known
from .problem import Problem


class Scorecard(Struct):
    """`published` is the estimate at the last checkpoint, which predicts until the next."""

    published: Floats
    changed_at: int
    changes: int = 0
    loss: float = 0.0
    predicted: int = 0

    def score(self, problem: Problem, predictions: Floats, targets: Floats) -> None:
        self.loss += problem.total_loss(self.published, predictions, targets)
        self.predicted += len(targets)


def convergence(cards: Sequence[tuple[Scorecard, int]], distance: float) -> Convergence:
    """From each stream's card and length. Changes add up, and the least stable stream counts."""
    predicted = sum(card.predicted for card, _ in cards)
    return Convergence(
        loss=known(sum(card.loss for card, _ in cards) / predicted) if predicted else None,
        distance=known(distance),
        active_set_changes=sum(card.changes for card, _ in cards),
        stable_events=min((n - card.changed_at for card, n in cards), default=0),
    )
