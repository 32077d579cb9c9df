"""The table of mechanisms, and the choice among them."""

from collections.abc import Sequence

from ...domains import Shape
from ...errors import SettingError, not_one_of
from .codebook import Codebook
from .exponential import Exponential
from .hypercube import Hypercube
from .laplace import Laplace
from .mechanism import Blanketed, Mechanism
from .no_answer import OrNoAnswer
from .prefixes import Prefixes
from .projective import Projective
from .randomized_response import RandomizedResponse
from .sampled import SampledBits, SampledWaves
from .square_wave import SquareWave
from .subset import Subset

MECHANISMS: dict[str, type[Mechanism]] = {
    mechanism.name: mechanism
    for mechanism in (
        RandomizedResponse,
        Subset,
        SquareWave,
        Laplace,
        Exponential,
        SampledBits,
        SampledWaves,
        Hypercube,
        Codebook,
        Projective,
        Prefixes,
    )
}

INPUTS: dict[Shape, str] = {
    "yes_no": "a yes/no",
    "category": "a category",
    "number": "one number in a range",
    "box": "a vector in a range",
    "ball": "a vector under a norm",
    "text": "any text",
}
TIE = 1e-4  # Variances this near are equal, so that rounding cannot sway the choice.


def choose_mechanism(shape: Shape, size: int, epsilon: float, name: str | None) -> Mechanism:
    """The one named, or else the first of least worst variance."""
    fitting = {key: kind for key, kind in MECHANISMS.items() if kind.shape == shape}
    if name is None:
        return _best([kind(epsilon, size) for kind in fitting.values() if kind is not Projective])
    if name in fitting:
        return fitting[name](epsilon, size)
    if name not in MECHANISMS:
        raise not_one_of("mechanism", name, fitting)
    raise SettingError(
        "mechanism",
        f"{name} takes {INPUTS[MECHANISMS[name].shape]}, and this input is {INPUTS[shape]}; "
        f"use {' or '.join(fitting)}",
    )


def choose_hiding_mechanism(shape: Shape, size: int, epsilon: float, name: str | None) -> Mechanism:
    """The same for a value that may be missing. A yes/no or a category gains a first category."""
    usual = choose_mechanism(shape, size + (shape == "category"), epsilon, name)
    if shape == "yes_no":
        return Subset(epsilon, 3)
    if shape in ("category", "text"):
        return usual
    built = [usual] if name else [k(epsilon, size) for k in MECHANISMS.values() if k.shape == shape]
    if able := [OrNoAnswer(own) for own in built if isinstance(own, Blanketed)]:
        return _best(able)
    raise SettingError("mechanism", f"{name} cannot hide a missing value; leave this out")


def _best(built: Sequence[Mechanism]) -> Mechanism:
    least = min(mechanism.variance for mechanism in built)
    return next(mechanism for mechanism in built if mechanism.variance <= least * (1 + TIE))
