"""Builds the variant that a setting names, such as a family or a loss, from its own keys."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from .errors import SettingError, not_one_of

T = TypeVar("T")


def build_variant(key: str, name: str, table: Mapping[str, type[T]], keys: Mapping[str, Any]) -> T:
    """The table holds dataclasses, whose fields are the keys that they take. None is not given."""
    if name not in table:
        raise not_one_of(key, name, table)
    variant: Any = table[name]
    fields = {field.name: field for field in dataclasses.fields(variant)}
    given = {option: value for option, value in keys.items() if value is not None}
    for option in given.keys() - fields.keys():
        raise SettingError(option, f"the {name} {key} does not take this key")
    for option in fields.keys() - given.keys():
        if fields[option].default is dataclasses.MISSING:
            raise SettingError(option, f"the {name} {key} needs this key")
    return table[name](**given)
