"""Streams events from CSV, TSV, JSON Lines and Parquet files, plain or gzipped."""

from .source import FileSource

__all__ = ["FileSource"]
