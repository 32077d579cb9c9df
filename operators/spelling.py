"""The one form in which a text is compared, whether it comes from an event or from a setting.

The JavaScript client has the same steps, in values.js.
"""

import re
from unicodedata import is_normalized, normalize

WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")
# Variation selectors, marks of direction, and hints on where a line may break.
INVISIBLE = re.compile(
    "[\xad\u180b-\u180d\u180f\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe00-\ufe0f\ufeff"
    "\U000e0100-\U000e01ef]"
)
# All but superscripts, subscripts and fractions, whose meaning form KC changes: 10² is not 102.
ON_THE_LINE = re.compile(
    "[^\xaa\xb2\xb3\xb9\xba\xbc-\xbe\u02b0-\u02b8\u02e0-\u02e4\u1d2c-\u1dbf\u2070-\u209c"
    "\u2120\u2122\u2150-\u215f\u2189\u2c7c\u2c7d\u339f-\u33a8]+"
)


def usual_spelling(text: str, ignore_case: bool = False) -> str:
    """A term, a category or a group's name, spelled as all that look the same are."""
    if text.isascii():
        return exact_spelling(text, ignore_case)
    return exact_spelling(usual_characters(text, ignore_case).strip())


def usual_characters(text: str, ignore_case: bool) -> str:
    """The steps of the usual spelling that also hold for a part of a text."""
    text = _compatible(INVISIBLE.sub("", text))
    if ignore_case:  # JavaScript has no `casefold`, which also leaves Turkish capitals apart.
        text = text.lower().upper().lower().replace("\u03c2", "\u03c3").replace("i\u0307", "i")
        return _compatible(text)
    return text


def _compatible(text: str) -> str:
    if is_normalized("NFKC", text):
        return text
    return ON_THE_LINE.sub(lambda run: normalize("NFKC", run[0]), text)


def exact_spelling(text: str, ignore_case: bool = False) -> str:
    """An id or a hashed value, rid only of how formats write true, whole numbers and accents.

    Stored weights and counts are found by its hash, so this must never change.
    """
    if whole := WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    is_folded = ignore_case or text.lower() in ("true", "false")
    return normalize("NFC", text.casefold() if is_folded else text)
