"""Reads the pipeline file."""

import io
import tomllib
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from hushstream.operators.catalog import OPERATORS
from hushstream.operators.contract import Settings
from hushstream.operators.errors import SettingError
from hushstream.operators.schema import choose, convert

from ..errors import PipelineError, problem_at
from .chain import Pipeline
from .sections import InputSection, KafkaSection, Name, PrivacySection

NO_MEMOIZE = (
    "is gone, since a changed report proved a changed answer. Delete the key: clients then send "
    "one report for each person, or what [privacy] `reports` and `period` allow"
)


class Document(Struct):
    """The top-level keys of a pipeline file."""

    name: Name
    operators: dict[str, Any]
    description: str = ""
    input: InputSection = field(default_factory=InputSection)
    privacy: PrivacySection = field(default_factory=PrivacySection)
    kafka: KafkaSection | None = None


def load_pipeline(path: str | PathLike[str], *, wide: bool = False) -> Pipeline:
    """Read and check a pipeline file. `wide` lifts the limit on features, for `solve`.

    >>> from hushstream.stream.demo import RAND_ROWS
    >>> list(load_pipeline(RAND_ROWS.with_name("demo.toml")).estimators)
    ['fair_health', 'wait', 'visits']
    """
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        return parse_pipeline(text, Path(path).parent, wide=wide)
    except OSError as error:
        raise PipelineError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PipelineError(f"{path}: a pipeline file must be saved as UTF-8") from None
    except PipelineError as error:
        raise PipelineError(f"{path}: {error}") from None


def parse_pipeline(text: str, folder: str | PathLike[str] = ".", *, wide: bool = False) -> Pipeline:
    """Check the text of a pipeline file. Relative paths in it start from `folder`.

    >>> pipeline = parse_pipeline('''
    ...     name = "survey"
    ...     operators.report = { type = "privatizer", input = "smokes", epsilon = 1.0 }
    ...     operators.smokers = { type = "proportion", input = "report" }
    ... ''')
    >>> pipeline.name
    'survey'
    """
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise PipelineError(f"not valid TOML: {error}") from None
    return pipeline_from_tables(tables, folder, wide)


def pipeline_from_tables(
    tables: dict[str, Any], folder: str | PathLike[str] = ".", wide: bool = False
) -> Pipeline:
    try:
        document = convert(tables, Document)
        settings = {name: _settings(name, table) for name, table in document.operators.items()}
    except SettingError as error:
        raise PipelineError(str(error)) from None
    try:
        io.TextIOWrapper(io.BytesIO(), document.input.encoding)
    except (LookupError, ValueError):
        raise problem_at("input.encoding", f"{document.input.encoding!r} is not known") from None
    if document.input.separator in ('"', "\n", "\r", "\0"):
        raise problem_at("input.separator", "cannot be a quote or the end of a line")
    kafka = document.kafka and document.kafka.completed(document.name, Path(folder))
    return Pipeline(
        document.name,
        settings,
        document.input,
        kafka,
        Path(folder),
        wide,
        document.description,
        document.privacy,
    )


def _settings(name: str, table: object) -> Settings:
    path = f"operators.{name}"
    if not isinstance(table, dict):
        raise problem_at(path, f"must be a table, begun by [{path}]")
    if "memoize" in table:
        raise problem_at(f"{path}.memoize", NO_MEMOIZE)
    return convert(table, OPERATORS[choose(table.get("type"), OPERATORS, f"{path}.type")], path)
