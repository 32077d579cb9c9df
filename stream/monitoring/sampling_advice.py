"""What `check` says about sampling: each question's share, and whether other epsilons do better."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from ..errors import PipelineError
from ..files.public import load_public_files
from ..pipeline import Pipeline
from ..pipeline.sections import PrivacySection
from .privacy_statement import listed

LARGEST_EPSILON = 20  # That a privatizer takes.
MOST_TRIED = 20  # Questions in an envelope.
WORTH_SAYING = 1.2  # Times the people.


def describe_sampling(pipeline: Pipeline) -> Iterator[str]:
    """Paragraphs, each followed by an empty line."""
    for lines in [*describe_shares(pipeline)], [*filter(None, [sampling_advice(pipeline)])]:
        yield from (*lines, "") if lines else ()


def describe_shares(pipeline: Pipeline) -> Iterator[str]:
    sampling = pipeline.sampling
    if sampling.is_active:
        yield f"Each envelope answers a random subset that costs at most {sampling.epsilon:g}:"
        for share in sorted({*sampling.shares.values()}, reverse=True):
            names = ", ".join(name for name, own in sampling.shares.items() if own == share)
            yield f"- in {100 * share:.3g}% of envelopes: {names}"


def sampling_advice(pipeline: Pipeline) -> str | None:
    """If fewer and dearer answers in an envelope of the same cost improve every known precision."""
    total, now = pipeline.epsilon_per_event, _variances(pipeline)
    gains = {}
    for answers in range(1, min(len(pipeline.privatizers), MOST_TRIED + 1) if now else 0):
        epsilon = math.floor(round(100 * total / answers, 6)) / 100
        if epsilon <= LARGEST_EPSILON and (then := _variances_at(pipeline, epsilon)):
            gains[epsilon] = min(now[name] / then.get(name, math.inf) for name in now)
    if (gain := max(gains.values(), default=0)) < WORTH_SAYING:
        return None
    fault = "could use its epsilon better" if pipeline.sampling.is_active else "splits its epsilon"
    return (
        f"This pipeline {fault}. For the same promise, set [privacy] epsilon = {total:g}"
        f" and give each privatizer epsilon = {max(gains, key=gains.__getitem__):g}. Each envelope "
        f"then answers a random few, which is worth at least {math.floor(10 * gain) / 10:g} times "
        f"the people for {listed(now)}."
    )


def _variances(pipeline: Pipeline) -> dict[str, float]:
    """Of each private estimate whose precision is known, times the number of envelopes."""
    return {
        name: precision.deviation**2 / pipeline.share_of(name)
        for name, estimator in pipeline.estimators.items()
        if pipeline.questions[name] and (precision := estimator.spec.precision)
    }


def _variances_at(pipeline: Pipeline, epsilon: float) -> dict[str, float]:
    """With this epsilon for every privatizer. Empty if some operator cannot take it."""
    settings = {
        name: replace(keys, epsilon=epsilon) if name in pipeline.privatizers else keys
        for name, keys in pipeline.settings.items()
    }
    privacy = PrivacySection(epsilon=pipeline.epsilon_per_event)
    try:
        tried = Pipeline(
            pipeline.name, settings, pipeline.input, None, pipeline.folder, privacy=privacy
        )
        load_public_files(tried)
    except PipelineError:
        return {}
    return _variances(tried)
