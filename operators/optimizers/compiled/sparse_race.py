"""Scores the fits that race in a sparse optimizer, and finds which led at each event."""

from ...arrays import Floats, Ints
from .compiling import compiled
from .sparse_kernel import RUNNERS, Outputs

MARGIN = 2.0  # In log-likelihood, at the weight of the latest event.


@compiled
def race(
    scores: Floats,
    earlier: int,
    outputs: Outputs,
    losses: Floats,
    weights: Floats,
    served: Floats,
    served_losses: Floats,
) -> None:
    """Serve each event by the prior with the least score, and then add its losses to the scores.

    An event counts by its number in the stream, so that a prior can live down a bad start. A few
    rare outcomes may favour a weaker prior by luck, so each must win by a margin.
    """
    for event in range(len(weights)):
        leader = 0
        for k in range(1, RUNNERS):
            leader = k if scores[k] < scores[leader] else leader
        served[event], served_losses[event] = (
            outputs.predictions[leader, event],
            losses[leader, event],
        )
        if outputs.learned[event]:
            earlier += 1
            for k in range(RUNNERS):
                margin = k * MARGIN * outputs.nats[event]
                scores[k] += weights[event] * (earlier * losses[k, event] + margin)


@compiled
def follow_leader(scores: Floats, losses: Floats, fading: Floats, leaders: Ints) -> None:
    """Note the candidate with the least score before each event, and then add the event's losses.

    The last score is the number of events, which fades likewise.
    """
    count = len(losses)
    for event in range(len(leaders)):
        leader = 0
        for k in range(1, count):
            leader = k if scores[k] < scores[leader] else leader
        leaders[event] = leader
        if fading[event] > 0:  # Otherwise it is only predicted.
            for k in range(count):
                scores[k] = fading[event] * scores[k] + losses[k, event]
            scores[count] = fading[event] * scores[count] + 1
