"""The privatizer: the one place where a sensitive value becomes a report that may be shown."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta

from ..arrays import Bools, Edges, Floats, Ints, edges_among, has_nan, side_by_side
from ..contract import Column, Context, Field, Settings, Transform, Wiring, fields_behind
from ..domains import (
    OTHER,
    YES_NO,
    Ball,
    Categories,
    Choice,
    Domain,
    Ranges,
    category_names,
    check_range,
)
from ..draws import Draws
from ..errors import SettingError, not_one_of, refuse_repeats
from .mechanisms import choose_hiding_mechanism, choose_mechanism
from .mechanisms.mechanism import Mechanism

LONGEST_VECTOR = 4096
MOST_FOR_SUBSET, MOST_CATEGORIES = 4097, 10**6
LONGEST_SUBSET = 8  # From a file, a list whose subsets would be longer has one number a report.
DOMAIN_KEYS = ("categories", "categories_file", "range", "norm", "text")
CANNOT_HIDE = (
    '"hide", but private_mle and models must know which events have values; give a `default`, '
    'set missing = "show", or estimate with `quantile`, `mean` or `crosstab`'
)

Missing = Literal["hide", "show"]
Source = Field | Transform
Encoder = TypeVar("Encoder", bound=Transform)


class MechanismEncoder(Transform):
    """An encoder whose output only its own mechanism may privatize."""

    @abstractmethod
    def own_mechanism(self, epsilon: float) -> Mechanism: ...


class PrivatizerSettings(Settings, frozen=True, tag="privatizer"):
    """The keys of a `privatizer` operator."""

    input: str | Annotated[tuple[str, ...], Meta(min_length=1)]
    epsilon: Annotated[float, Meta(ge=0.01, le=20)]
    categories: Categories | None = None
    range: tuple[float | tuple[float, float], ...] | None = None
    norm: Annotated[float, Meta(ge=1e-100, le=1e100)] | None = None
    mechanism: str | None = None
    default: bool | int | float | str | tuple[bool | float, ...] | None = None
    missing: Missing | None = None
    categories_file: str | None = None
    text: Annotated[int, Meta(ge=2, le=64)] | None = None

    def build(self, wiring: Wiring) -> Privatizer:
        names = (self.input,) if isinstance(self.input, str) else self.input
        refuse_repeats("input", names)
        given = [key for key in DOMAIN_KEYS if getattr(self, key) is not None]
        if len(given) > 1:
            raise SettingError(given[1], f"give only one of {given[0]} and {given[1]}")
        sources = [wiring.feature("input", name) for name in names]
        encoders = [s for s in sources if isinstance(s, Transform)]
        for name, source in zip(names, sources, strict=True):
            if isinstance(source, Transform):
                self._check_encoder(name, source, given, alone=len(sources) == 1)

        domain: Domain
        if len(sources) == 1 and encoders and encoders[0].domain:
            domain = encoders[0].domain
        elif self.categories is not None:
            sources, domain = self._category(sources, category_names(self.categories), wiring)
        elif self.categories_file is not None:
            sources, domain = self._category(
                sources, self._listed(self.categories_file, wiring), wiring
            )
        elif self.text:
            sources, domain = [self._text(sources, wiring)], Choice("text", ("",) * self.text)
        else:
            sources = self._with_defaults(sources, numbers=bool(given))
            domain = self._vector_domain(names, sources)
        if isinstance(domain, Ranges) and len(domain.names) > LONGEST_VECTOR:
            raise SettingError("input", f"may hold at most {LONGEST_VECTOR:,} numbers")
        first = sources[0]
        own = first.own_mechanism(self.epsilon) if isinstance(first, MechanismEncoder) else None
        if own and self.mechanism not in (None, own.name):
            raise SettingError("mechanism", f"{names[0]!r} has its own; leave this out")
        if self.missing and self.default is not None:
            raise SettingError("missing", "give only one of default and missing")
        size, choose = len(domain.names), choose_mechanism
        if self.missing == "hide":
            if not (isinstance(first, Transform) and first.follows):
                choose = choose_hiding_mechanism
            elif first.neutral_chance is None:
                raise SettingError("missing", f"is {CANNOT_HIDE}")
        mechanism = own or choose(domain.shape, size, self.epsilon, self._named(size))
        return Privatizer(tuple(sources), domain, mechanism, self.missing)

    def _named(self, size: int) -> str | None:
        if self.mechanism == "subset" and size > MOST_FOR_SUBSET:
            raise SettingError("mechanism", "subset takes at most 4,096 categories")
        is_long = size > min(MOST_FOR_SUBSET, LONGEST_SUBSET * (math.exp(self.epsilon) + 1))
        return self.mechanism or ("projective" if self.categories_file and is_long else None)

    def _listed(self, path: str, wiring: Wiring) -> tuple[str, ...]:
        lines = wiring.lines("categories_file", path, MOST_CATEGORIES)
        try:
            return category_names(lines)
        except SettingError as error:
            raise SettingError("categories_file", error.problem) from None

    def _text(self, sources: list[Source], wiring: Wiring) -> Field:
        if len(sources) > 1 or not isinstance(field := sources[0], Field) or field.length:
            raise SettingError("input", "with text, it must be one field that is no array")
        if self.default not in (None, ""):
            raise SettingError("default", 'with text, it can only be "", which is no term')
        default, case = None if self.default is None else 0.0, wiring.ignore_case
        return Field(field.name, "text", default=default, ignore_case=case, longest=self.text or 0)

    def _check_encoder(self, name: str, encoder: Transform, given: list[str], alone: bool) -> None:
        if encoder.epsilon is not None:
            raise SettingError("input", f"{name!r} is private already")
        if encoder.domain is None:
            raise SettingError("input", "to privatize a category, name its field and `categories`")
        if given:
            raise SettingError(given[0], f"is for an event field, and {name!r} is an operator")
        if not alone and (encoder.domain is not YES_NO or encoder.follows):
            raise SettingError("input", f"{name!r} needs a privatizer to itself")
        if self.default is not None:
            raise SettingError("default", "belongs on the operator that reads the event field")

    def _category(
        self, sources: list[Source], categories: tuple[str, ...], wiring: Wiring
    ) -> tuple[list[Source], Domain]:
        field, names = sources[0], (*categories, OTHER)
        if len(sources) > 1 or not isinstance(field, Field) or field.length:
            raise SettingError("input", "with categories, it must be one field that is no array")
        default = None if self.default is None else str(self.default).strip()
        if default is not None and default not in names:
            raise not_one_of("default", default, names)
        position = None if default is None else float(names.index(default))
        field = Field(field.name, "category", categories, position, ignore_case=wiring.ignore_case)
        return [field], Choice("category", names)

    def _with_defaults(self, sources: list[Source], numbers: bool) -> list[Source]:
        defaults = (
            self.default if isinstance(self.default, tuple) else [self.default] * len(sources)
        )
        if len(defaults) != len(sources):
            raise SettingError("default", "must be one value, or one for each input")
        if any(
            d is not None and (isinstance(d, str) or numbers == (type(d) is bool)) for d in defaults
        ):
            raise SettingError("default", f"must be {'a number' if numbers else 'true or false'}")
        if not numbers and any(source.labels for source in sources):
            raise SettingError("range", "an array needs a range or a norm")
        return [
            msgspec.structs.replace(
                source,
                kind="number" if numbers else "yes_no",
                default=None if default is None else float(default),
            )
            if isinstance(source, Field)
            else source
            for source, default in zip(sources, defaults, strict=True)
        ]

    def _vector_domain(self, inputs: Sequence[str], sources: list[Source]) -> Domain:
        labels = [source.labels or ("",) for source in sources]
        names = tuple(n + label for n, own in zip(inputs, labels, strict=True) for label in own)
        refuse_repeats("input", names)
        ones = np.ones(len(names))
        if self.norm is not None:
            return Ball(names, -self.norm * ones, self.norm * ones)
        if self.range is None:
            return YES_NO if len(names) == 1 else Ranges(names, 0 * ones, ones)
        pairs: Sequence[Any] = self.range
        if not any(isinstance(pair, tuple) for pair in pairs) and len(pairs) == 2:
            pairs = [pairs] * len(sources)
        if len(pairs) != len(sources) or not all(isinstance(pair, tuple) for pair in pairs):
            raise SettingError("range", "must be [lowest, highest], or one such for each input")
        for pair in pairs:
            check_range("range", pair)
        lowest, highest = np.repeat(pairs, [len(own) for own in labels], axis=0).T
        return Ranges(names, lowest, highest)


class Privatizer(Transform):
    """The operator that turns each event's sensitive value into a report: a row of integers."""

    domain: Domain
    epsilon: float

    def __init__(
        self,
        sources: tuple[Source, ...],
        domain: Domain,
        mechanism: Mechanism,
        missing: Missing | None = None,
    ) -> None:
        self.inputs, self.domain, self.mechanism = sources, domain, mechanism
        self.epsilon, self.missing = mechanism.epsilon, missing
        self.hides = missing == "hide"
        encoder = sources[0]
        self.neutral_chance = encoder.neutral_chance if isinstance(encoder, Transform) else None
        self.follows = encoder.follows if isinstance(encoder, Transform) else None

    @property
    def width(self) -> int:
        return self.mechanism.width

    def describe(self) -> str:
        hiding = "; hides whether there was an answer" * self.hides
        return f"{self.mechanism.name}: {self.mechanism.describe()}{hiding}"

    def manifest(self) -> dict[str, object]:
        if not isinstance(domain := self.domain, Ranges):
            return {"missing": self.missing}
        if isinstance(domain, Ball):
            return {"missing": self.missing, "norm": float(domain.highest[0])}
        ranges = np.column_stack([domain.lowest, domain.highest]).tolist()
        return {"missing": self.missing, "ranges": ranges}

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        values = side_by_side([column.values for column in columns])
        if incomplete := self.hides or has_nan(values):
            missing = np.asarray(np.isnan(values).any(axis=1, keepdims=True))
            values = np.where(missing, 0, values)
        standard = self.domain.standardise(values)
        if self.hides:
            standard, incomplete = self._with_no_answers(standard, missing, context.draws), False
        sent = self.mechanism.under(context.plan).privatize(standard, context.draws)
        reports = np.where(missing, np.nan, sent) if incomplete else sent.astype(np.float64)
        return Column(reports, columns[0].centres)

    def _with_no_answers(self, standard: Floats, missing: Bools, draws: Draws) -> Floats:
        """What the mechanism takes under "hide". An event that lacks any input has no answer."""
        if self.neutral_chance is not None:
            neutral = draws.happens(np.full(standard.shape, self.neutral_chance))
            return np.where(missing, neutral, standard)
        if isinstance(self.domain, Ranges):
            return np.where(missing, np.nan, standard)
        # No answer is the empty text, or the first category, so that more can be added at the end.
        return np.where(missing, 0, standard + (self.domain.shape != "text"))

    def unbiased(self, reports: Floats) -> Floats:
        """Debias each report: to a number or a row whose expectation is the value, or to NaN."""
        standard = np.full((len(reports), self.mechanism.size), np.nan)
        standard[~np.isnan(reports[:, 0])] = self.mechanism.debias(usable_reports(reports))
        values = self.domain.restore(standard) if isinstance(self.domain, Ranges) else standard
        return values[:, 0] if self.mechanism.size == 1 else values


def privatized_encoder(
    wiring: Wiring, name: str, kind: type[Encoder], words: str
) -> tuple[Privatizer, Encoder]:
    """The privatizer that an estimator names as its input, and the encoder that feeds that."""
    source = wiring.source("input", Field(name, "number"))
    if isinstance(source, Privatizer) and isinstance(encoder := source.inputs[0], kind):
        return source, encoder
    raise SettingError("input", f"must be a privatizer whose input is {words}")


def fields_needed(sources: Sequence[Source]) -> list[Field]:
    """The fields behind these sources, but for those whose absence a privatizer hides."""
    return fields_behind([s for s in sources if not (isinstance(s, Privatizer) and s.hides)])


def usable_reports(reports: Floats) -> Ints:
    missing = np.isnan(reports[:, 0])
    return (reports[~missing] if missing.any() else reports).astype(np.int64)


def usable_parts(reports: Floats, edges: Edges) -> tuple[Ints, Edges]:
    """The usable reports, and where the same parts end among them."""
    if len(usable := usable_reports(reports)) < len(reports):
        edges = edges_among(~np.isnan(reports[:, 0]), edges)
    return usable, edges
