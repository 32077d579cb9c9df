"""What advice must know of a pipeline, so that it fits."""

from hushstream.operators.advice import Situation
from hushstream.operators.optimizers.settings import OptimizerSettings

from ..pipeline import Pipeline


def situation_of(pipeline: Pipeline, operator: str, command: Situation) -> Situation:
    """Of one estimator, under a command that has said what it reads."""
    settings = pipeline.settings[operator]
    facts = {
        Situation.WINDOWS: bool(pipeline.slicing.windows),
        Situation.GROUPS: bool(pipeline.slicing.groups.fields),
        # Kafka gives each message a time, and a file does not.
        Situation.TIME: bool(pipeline.input.time) or Situation.FILES not in command,
    }
    if isinstance(settings, OptimizerSettings):
        facts[Situation.FIT], facts[Situation.HALF_LIFE] = True, bool(settings.half_life)
        facts[Situation.NO_NEWTON] = "newton" not in settings.dense_methods
    return command | Situation.PIPELINE | Situation(sum(f.value for f in facts if facts[f]))
