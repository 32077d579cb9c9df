"""The least epsilon with which a number of people give a wanted precision."""

from bisect import bisect_left

from msgspec.structs import replace

from hushstream.operators.estimators.intervals import events_needed

from ..files.public import load_public_files
from ..pipeline import Pipeline

EPSILONS = [n / 100 for n in range(1, 100)] + [n / 10 for n in range(10, 201)]


def least_epsilon(
    pipeline: Pipeline, name: str, error: float, people: int, watched: bool
) -> float | None:
    """The least epsilon that gives this error, rounded up to two digits. None if none will do.

    The share of the people who are asked stays as it is.
    """
    answers = people * pipeline.share_of(name)
    inputs = pipeline.estimators[name].inputs
    privatizers = {own for own, privatizer in pipeline.privatizers.items() if privatizer in inputs}

    def suffices(epsilon: float) -> bool:
        settings = {
            own: replace(keys, epsilon=epsilon) if own in privatizers else keys
            for own, keys in pipeline.settings.items()
        }
        tried = Pipeline(pipeline.name, settings, pipeline.input, None, pipeline.folder)
        load_public_files(tried)
        precision = tried.estimators[name].spec.precision
        return bool(precision and events_needed(precision.deviation, error, watched) <= answers)

    place = bisect_left(EPSILONS, True, key=suffices)
    return EPSILONS[place] if place < len(EPSILONS) else None
