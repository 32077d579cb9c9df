"""A column of texts that stays in Arrow, so that reading it takes no Python object for each."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import UnsetType

TEXT_OR_ABSENT = {str, type(None), UnsetType}


class Texts(Sequence[str]):
    """An Arrow array of strings with no nulls, as a sequence. `read_values` reads it in bulk."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        return self.array[index].as_py()

    def __iter__(self) -> Iterator[str]:
        yield from self.array.to_pylist()


def as_arrow(values: Sequence[Any]) -> Any:
    """An Arrow array of strings, blank where absent. None if some value is no valid text."""
    if isinstance(values, Texts):
        return values.array
    if not {str} <= (types := set(map(type, values))) <= TEXT_OR_ABSENT:
        return None
    import pyarrow as pa

    texts = values if types == {str} else [v if type(v) is str else "" for v in values]
    try:
        return pa.array(texts, pa.string())
    except UnicodeError:
        return None
