"""Errors that are the user's to mend, and help in wording them."""

from collections import Counter
from collections.abc import Collection, Iterable
from difflib import get_close_matches


class HushstreamError(Exception):
    """The base of the errors whose messages are shown as they are. They quote no data.

    >>> from hushstream.stream import load_pipeline
    >>> try:
    ...     load_pipeline("nowhere.toml")
    ... except HushstreamError as error:
    ...     print(error)
    nowhere.toml: No such file or directory
    """

    exit_status = 1


class SnapshotError(HushstreamError):
    """A saved state is damaged, too new, or from other settings.

    >>> from hushstream.operators import OnlineOptimizer
    >>> OnlineOptimizer.restore(OnlineOptimizer(2).save()[:-1])
    Traceback (most recent call last):
    hushstream.operators.errors.SnapshotError: the snapshot is cut off, damaged or not a snapshot
    """


class SettingError(ValueError):
    """A setting is wrong. `key` names it.

    >>> from hushstream.operators import OnlineOptimizer
    >>> OnlineOptimizer(2, ridge=-1)
    Traceback (most recent call last):
    hushstream.operators.errors.SettingError: ridge: expected a number >= 0.0
    """

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
        self.key = key
        self.problem = problem

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can come back from another process, as in a parallel grid search."""
        return type(self), (self.key, self.problem)


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` may be a misspelling of."""
    folded = {candidate.casefold(): candidate for candidate in known}
    matches = get_close_matches(name.casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A question to append to a message, or nothing where no name is near."""
    match = nearest(name, known)
    return f" (did you mean {match!r}?)" if match else ""


def not_one_of(key: str, value: object, choices: Collection[str]) -> SettingError:
    hint = suggestion(value, choices) if isinstance(value, str) else ""
    given = "is missing; it must be" if value is None else f"{value!r} is not"
    return SettingError(key, f"{given} one of {', '.join(choices)}{hint}")


def refuse_repeats(key: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SettingError(key, f"{name!r} appears more than once")
