"""What to do about a warning, where that depends on the pipeline or on the command."""

from enum import Flag, auto
from typing import NamedTuple

from .codes import WarningCode


class Situation(Flag):
    """What is known of the pipeline and the command behind a result."""

    UNKNOWN = 0
    PIPELINE = auto()
    """The pipeline is known, and so lacks whatever is not said here."""
    WINDOWS = auto()
    GROUPS = auto()
    TIME = auto()
    FIT = auto()
    HALF_LIFE = auto()
    NO_NEWTON = auto()
    FILES = auto()
    SHUFFLED = auto()
    PRIVATIZED = auto()
    SOLVE = auto()


class Advice(NamedTuple):
    """Words for a situation that has all of `needs` and none of `unless`."""

    words: str
    needs: Situation = Situation.UNKNOWN
    unless: Situation = Situation.UNKNOWN


_S = Situation
ADVICE = {
    WarningCode.DRIFT: (
        Advice("set [input] window", _S.TIME, _S.WINDOWS | _S.SOLVE),
        Advice("set [input] time and window", _S.PIPELINE, _S.TIME | _S.WINDOWS | _S.SOLVE),
        Advice("shorten [input] window", _S.WINDOWS),
        Advice("give it a half_life", _S.FIT, _S.HALF_LIFE | _S.SOLVE),
        Advice("shorten its half_life", _S.HALF_LIFE),
        Advice("use `replay`, with [input] window or a half_life", _S.SOLVE),
    ),
    WarningCode.INCOMPLETE: (
        Advice("put the files in one order of time", _S.FILES, _S.SHUFFLED),
        Advice("keep the rows in their own order", _S.SHUFFLED),
        Advice("raise [input] keep_windows"),
    ),
    WarningCode.UNSETTLED: (
        Advice(
            "use `solve`",
            _S.FILES,
            _S.WINDOWS | _S.GROUPS | _S.HALF_LIFE | _S.PRIVATIZED | _S.SOLVE,
        ),
    ),
    WarningCode.SMALL_SAMPLE: (
        Advice("rely on newton", unless=_S.NO_NEWTON),
        Advice("add newton to its methods, and rely on that", _S.NO_NEWTON),
    ),
}


def explained(code: WarningCode, situation: Situation, detail: str = "") -> str:
    """A warning's words, then any detail, and then the advice that fits."""
    fitting = [
        words
        for words, needs, unless in ADVICE.get(code, ())
        if needs in situation and not unless & situation
    ]
    return "; ".join(filter(None, [code.words + detail, ", or ".join(fitting)]))
