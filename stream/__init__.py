"""Moves events through operators. These names are the Python interface to pipelines."""

from .errors import HushstreamError, InputError, PipelineError, SnapshotError
from .pipeline import Pipeline, load_pipeline, parse_pipeline
from .predicting import predict
from .replaying import replay
from .results import Results
from .run import Run
from .solving import solve

__all__ = [
    "HushstreamError",
    "InputError",
    "Pipeline",
    "PipelineError",
    "Results",
    "Run",
    "SnapshotError",
    "load_pipeline",
    "parse_pipeline",
    "predict",
    "replay",
    "solve",
]
