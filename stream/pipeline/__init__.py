"""From a pipeline file to a checked chain of operators."""

from .chain import Pipeline
from .file import load_pipeline, parse_pipeline

__all__ = ["Pipeline", "load_pipeline", "parse_pipeline"]
