"""Converts the text of a CSV file to bytes that pyarrow reads correctly, and its cells back."""

import codecs
import io
import string

SPARE_SEPARATOR = "\x1f"
USABLE_SEPARATORS = set(string.printable) - set('"\r\n')


class Recoder:
    """Recodes a CSV file as UTF-8, with line feeds and a separator of one byte.

    A byte that is not text is passed on, so that it spoils only the cell that it is in.
    """

    def __init__(self, encoding: str, separator: str | None) -> None:
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        self._decoder, self._has_begun = io.IncrementalNewlineDecoder(decoder, True), False
        # Some versions of pyarrow miss a separator after NUL. No UTF-8 text holds the byte C0.
        self._stand_ins = {b"\0": b"\xc0\x80"}
        if separator and separator not in USABLE_SEPARATORS:
            spare = SPARE_SEPARATOR.encode()
            self._stand_ins |= {spare: b"\xc0\x9f", separator.encode(): spare}

    def recode(self, piece: bytes) -> bytes:
        text = self._decoder.decode(piece, final=not piece)
        if text and not self._has_begun:
            text, self._has_begun = text.lstrip("\ufeff"), True
        recoded = text.encode(errors="surrogateescape")
        for original, stand_in in self._stand_ins.items():
            recoded = recoded.replace(original, stand_in)
        return recoded

    def text(self, recoded: bytes) -> str:
        for original, stand_in in reversed(self._stand_ins.items()):
            recoded = recoded.replace(stand_in, original)
        return recoded.decode(errors="surrogateescape")
