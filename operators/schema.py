"""Checks plain values against typed structs, naming the wrong key and a near spelling."""

import math
import re
from collections.abc import Iterable
from types import UnionType
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from .errors import SettingError, not_one_of, suggestion

T = TypeVar("T")

PLAIN_WORDS = {
    "`float`": "a number",
    "`int`": "a whole number",
    "`str`": "text",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
}


def convert(value: object, struct: type[T] | UnionType, path: str = "") -> T:
    _check_names(value, inspect.type_info(struct), path)
    try:
        converted: T = msgspec.convert(value, struct)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        problem = re.sub(r"`[\w |]+`", _in_plain_words, problem)
        raise _problem_at(path + place.rstrip("`"), problem[0].lower() + problem[1:]) from None
    return converted


def _problem_at(path: str, problem: str) -> SettingError:
    return SettingError(path.lstrip("."), problem)


def plain(value: object) -> Any:
    """Structs and NumPy's arrays and numbers, as the plain values that `convert` takes."""
    return msgspec.to_builtins(value, enc_hook=lambda array: array.tolist())


def choose(value: object, choices: Iterable[str], path: str) -> str:
    choices = list(choices)
    if value not in choices:
        raise _problem_at(path, not_one_of(path, value, choices).problem)
    return str(value)


def _in_plain_words(match: re.Match[str]) -> str:
    names = [f"`{name}`" for name in match[0].strip("`").split(" | ") if name != "null"]
    return " or ".join(PLAIN_WORDS.get(name, name) for name in names)


def _check_names(value: Any, expected: inspect.Type, path: str) -> None:
    """Refuse unknown and missing keys, unknown choices and non-finite numbers."""
    if isinstance(value, float) and not math.isfinite(value):
        raise _problem_at(path, "must be a finite number")
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    structs = {str(o.tag): o for o in options if isinstance(o, inspect.StructType)}
    if structs and isinstance(value, dict):
        tag = choose(value.get("type"), structs, f"{path}.type") if len(structs) > 1 else None
        _check_keys(value, structs[tag or next(iter(structs))], path)
    may_be_number = any(isinstance(own, inspect.IntType | inspect.FloatType) for own in options)
    for option in options:
        if isinstance(option, inspect.LiteralType):
            if isinstance(value, str) or not may_be_number:
                choose(value, map(str, option.values), path)
        elif isinstance(value, list | tuple):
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
            raise _problem_at(f"{path}.{key}", f"unknown key{hint}")
    for key, field in fields.items():
        if field.required and key not in table:
            raise _problem_at(f"{path}.{key}", "is missing")
