"""Builds the operators, and says what the names in each one's settings stand for."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from hushstream.operators.contract import Field, Operator, PublicFile, Settings, Transform
from hushstream.operators.errors import SettingError, suggestion
from hushstream.operators.privacy.privatizer import Privatizer, PrivatizerSettings

from ..errors import problem_at
from .sections import InputSection
from .slicing.windows import Clock

LONGEST_LINE = 1000


def build_operators(
    settings: Mapping[str, Settings], section: InputSection, folder: Path, wide: bool
) -> dict[str, Operator]:
    """In the order of the file, each wired to the fields and earlier operators that it names."""
    built: dict[str, Operator] = {}
    for name, keys in settings.items():
        try:
            built[name] = keys.build(ChainWiring(name, settings, built, section, folder, wide))
        except SettingError as error:
            source = getattr(keys, "input", "")
            dangling = error.key == "input" and isinstance(source, str) and source not in settings
            problem = error.problem + (suggestion(source, built) if dangling else "")
            raise problem_at(f"operators.{name}.{error.key}", problem) from None
    return built


@dataclass(frozen=True)
class ChainWiring:
    """The `Wiring` of the operator named `reader` in a pipeline file."""

    reader: str
    all_operators: Mapping[str, Settings]
    earlier: Mapping[str, Operator]
    section: InputSection
    folder: Path
    wide: bool

    @property
    def independent(self) -> bool:
        return self.section.independent

    @property
    def has_units(self) -> bool:
        return self.section.unit is not None

    @property
    def has_slices(self) -> bool:
        return bool(self.section.group_by or self.section.window)

    @property
    def ignore_case(self) -> bool:
        return self.section.ignore_case

    @property
    def min_group_size(self) -> int:
        return self.section.min_group_size or 1

    @property
    def valid(self) -> Mapping[str, tuple[float, float]]:
        return self.section.valid

    def clock(self) -> Field:
        return Clock(self.section).field

    def source(self, key: str, field: Field) -> Field | Transform:
        source = self.feature(key, field.name)
        if source.labels:
            raise SettingError(
                key, f"{field.name!r} is a vector, which only a feature or a privatizer takes"
            )
        if isinstance(source, Field):
            return field
        if field.default is not None:
            raise SettingError("default", "belongs on the operator that reads the event field")
        return source

    def field(self, key: str, field: Field) -> Field:
        if self.source(key, field) != field:
            raise SettingError(key, f"must be an event field, not the operator {field.name!r}")
        return field

    def epsilon_downstream(self) -> float:
        return min((keys.epsilon for keys in self._privatizers().values()), default=math.inf)

    def settings_downstream(self) -> Settings | None:
        names = list(self._privatizers())
        readers = (s for s in self.all_operators.values() if getattr(s, "input", None) in names)
        return next(readers, None)

    def public_file(self, key: str, path: str, sources: Sequence[Field | Transform]) -> PublicFile:
        return PublicFile(key, self.folder / path, sources)

    def lines(self, key: str, path: str, most: int) -> tuple[str, ...]:
        try:
            with (self.folder / path).open(encoding=self.section.encoding) as file:
                lines = (
                    unicodedata.normalize("NFC", line.strip().lstrip("\ufeff"))
                    for line in iter(partial(file.readline, LONGEST_LINE), "")
                )
                found = tuple(islice(filter(None, lines), most + 1))
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", f"it is not {self.section.encoding} text")
            raise SettingError(key, f"{path}: {reason}") from None
        if not 0 < len(found) <= most or max(map(len, found)) > LONGEST_LINE // 2:
            raise SettingError(key, f"must have 1 to {most:,} lines, of up to 500 characters each")
        return found

    def exposed_features(
        self, key: str, names: Sequence[str], defaults: Mapping[str, float], sparse: bool = False
    ) -> list[Field | Transform]:
        sources = [self.feature(key, name, sparse) for name in names]
        for name, source in zip(names, sources, strict=True):
            if isinstance(source, Privatizer):
                problem = "is a private report, which would bias the fit; use a `gradient`"
                raise SettingError(key, f"{name!r} {problem}")
            if name in defaults and not isinstance(source, Field):
                raise SettingError("default", f"that of {name!r} belongs on that operator")
        for name in sorted(defaults.keys() - set(names)):
            raise SettingError("default", f"{name!r} is not in {key}{suggestion(name, names)}")
        return [
            replace(own, default=defaults.get(own.name)) if isinstance(own, Field) else own
            for own in sources
        ]

    def feature(self, key: str, name: str, sparse: bool = False) -> Field | Transform:
        if name == self.reader or name not in self.all_operators:
            return Field(name, "number", length=self.section.arrays.get(name))
        operator = self.earlier.get(name)
        if isinstance(operator, Transform):
            if operator.is_sparse and not sparse:
                raise SettingError(key, f"{name!r} is hashed, so it can only be among `features`")
            return operator
        fault = "is an estimator, which feeds nothing" if operator else "comes later in the file"
        remedy = "if you mean an event field of that name, rename the operator"
        raise SettingError(key, f"the operator {name!r} {fault}; {remedy}")

    def _privatizers(self) -> dict[str, PrivatizerSettings]:
        """Those that read this operator alone."""
        return {
            name: keys
            for name, keys in self.all_operators.items()
            if isinstance(keys, PrivatizerSettings) and keys.input in (self.reader, (self.reader,))
        }
