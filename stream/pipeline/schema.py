"""Checks TOML values against typed structs, with messages that name the key and a near spelling."""

import math
import re
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from hushstream.operators.errors import not_one_of, suggestion

from ..errors import PipelineError

T = TypeVar("T")

TOML_WORDS = {
    "`float`": "a number",
    "`int`": "a whole number",
    "`str`": "text",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
}


def convert(value: object, struct: type[T], path: str) -> T:
    _check_names(value, inspect.type_info(struct), path)
    try:
        return msgspec.convert(value, struct)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        problem = re.sub(r"`[\w |]+`", _in_toml_words, problem)
        raise problem_at(path + place.rstrip("`"), problem[0].lower() + problem[1:]) from None


def problem_at(path: str, problem: str) -> PipelineError:
    return PipelineError(f"{path.lstrip('.')}: {problem}")


def choose(value: object, choices: Iterable[str], path: str) -> str:
    choices = list(choices)
    if value not in choices:
        raise problem_at(path, not_one_of(path, value, choices).problem)
    return str(value)


def _in_toml_words(match: re.Match[str]) -> str:
    names = [f"`{name}`" for name in match[0].strip("`").split(" | ") if name != "null"]
    return " or ".join(TOML_WORDS.get(name, name) for name in names)


def _check_names(value: Any, expected: inspect.Type, path: str) -> None:
    """Refuse unknown and missing keys, unknown choices and non-finite numbers."""
    if isinstance(value, float) and not math.isfinite(value):
        raise problem_at(path, "must be a finite number")
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    structs = {str(o.tag): o for o in options if isinstance(o, inspect.StructType)}
    if structs and isinstance(value, dict):
        tag = choose(value.get("type"), structs, f"{path}.type") if len(structs) > 1 else None
        _check_keys(value, structs[tag or next(iter(structs))], path)
    for option in options:
        if isinstance(option, inspect.LiteralType):
            choose(value, map(str, option.values), path)
        elif isinstance(value, list):
            item = getattr(option, "item_type", inspect.AnyType())
            for position, element in enumerate(value):
                _check_names(element, item, f"{path}[{position}]")
        elif isinstance(value, dict) and isinstance(option, inspect.DictType):
            for key, element in value.items():
                _check_names(element, option.value_type, f"{path}.{key}")


def _check_keys(table: dict[str, Any], struct: inspect.StructType, path: str) -> None:
    fields = {field.encode_name: field for field in struct.fields}
    for key, value in table.items():
        if key in fields:
            _check_names(value, fields[key].type, f"{path}.{key}")
        elif key != struct.tag_field:
            hint = suggestion(key, fields) or f"; the keys here are {', '.join(fields)}"
            raise problem_at(f"{path}.{key}", f"unknown key{hint}")
    for key, field in fields.items():
        if field.required and key not in table:
            raise problem_at(f"{path}.{key}", "is missing")
