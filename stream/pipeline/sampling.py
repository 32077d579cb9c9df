"""[privacy] epsilon: which questions an envelope answers, where all of them would cost more."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction

from ..errors import problem_at

ROUNDING = 1e-9  # So that three reports at 0.1 fit in 0.3.

Names = tuple[str, ...]


class Sampling:
    """The subsets of the privatizers that fit in `most`. An envelope answers one, drawn uniformly.

    The draw must be secure, and depend on no value, nor on which values are missing.

    `together` has the privatizers that each estimator reads, which no subset separates.

    >>> sampling = Sampling({"a": 2.0, "b": 1.0, "c": 1.0}, most=2.0)
    >>> sampling.subsets, sampling.shares["b"], sampling.epsilon
    ([('a',), ('b', 'c')], 0.5, 2.0)
    """

    def __init__(
        self,
        epsilons: Mapping[str, float],
        most: float | None,
        together: Iterable[Collection[str]] = (),
    ) -> None:
        self._epsilons, self._most = epsilons, most or math.inf
        if most and not epsilons:
            raise problem_at("privacy.epsilon", "needs a privatizer")
        self.subsets = [tuple(epsilons)]
        if not self._fits(epsilons):
            self.subsets = self._choose_subsets(_joined([*epsilons], together))
        self.is_active = len(self.subsets) > 1
        self.epsilon = max(map(self.cost, self.subsets))
        """The most that one envelope costs."""
        asked = Counter(name for subset in self.subsets for name in subset)
        self.shares = {name: asked[name] / len(self.subsets) for name in epsilons}
        """By privatizer, the chance that an envelope answers it."""

    def cost(self, names: Iterable[str]) -> float:
        return math.fsum(self._epsilons[name] for name in names)

    def allows(self, names: Iterable[str]) -> bool:
        """Whether answers to these cost no more than is promised for an envelope."""
        return self.cost(names) <= self.epsilon + ROUNDING

    def _fits(self, names: Iterable[str]) -> bool:
        return self.cost(names) <= self._most + ROUNDING

    def _choose_subsets(self, questions: Sequence[Names]) -> list[Names]:
        """Fill each subset with the questions that were asked least so far, the dearest first.

        Of the lists that this gives, keep the one in which the smallest share is largest. For like
        epsilons the questions take turns, so all shares are equal and as large as can be.
        """
        for question in (own for own in questions if not self._fits(own)):
            names = " and ".join(map(repr, question))
            raise problem_at(
                "privacy.epsilon",
                f"is below the {self.cost(question):g} that an answer to {names} costs; "
                "raise it, or lower the epsilon there",
            )
        asked, subsets, least = dict.fromkeys(questions, 0), list[Names](), list[Fraction]()
        while len(subsets) < len(questions):
            subset = set[str]()
            for question in sorted(questions, key=lambda own: (asked[own], -self.cost(own))):
                if self._fits([*subset, *question]):
                    subset.update(question)
                    asked[question] += 1
            subsets.append(tuple(name for name in self._epsilons if name in subset))
            least.append(Fraction(min(asked.values()), len(subsets)))
        return subsets[: least.index(max(least)) + 1]


def _joined(names: Sequence[str], together: Iterable[Collection[str]]) -> list[Names]:
    """The privatizers, with those that must be answered together as one question."""
    question_of: dict[str, Names] = {name: (name,) for name in names}
    for own in together:
        question = tuple(name for name in names if any(name in question_of[n] for n in own))
        question_of |= dict.fromkeys(question, question)
    return list(dict.fromkeys(question_of.values()))
