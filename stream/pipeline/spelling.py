"""The one form in which a text is compared, whether it comes from an event or from a setting."""

import re
import unicodedata

WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")


def usual_spelling(text: str, ignore_case: bool = False) -> str:
    """Formats differ in how they write true, whole numbers and accents."""
    if whole := WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    is_folded = ignore_case or text.lower() in ("true", "false")
    return unicodedata.normalize("NFC", text.casefold() if is_folded else text)
