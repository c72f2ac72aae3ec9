"""Polars's parse of a chunk of text, accepted only if each line is one whole row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from basisfit.io.options import MARKERS
from basisfit.io.text.chunks import DOS_END

_COMMENT = re.compile(rb"(?m)^ *#(?!N/A)")
_SPACE = ord(" ")
_NEWLINE = ord("\n")


@dataclass
class RowParser:
    """For one pass over a file. Columns are given by position, and named by it in the result."""

    sep: bytes
    width: int
    starts_with_number: bool
    numbers: Sequence[int]
    texts: Sequence[int]
    decimal: str
    has_markers: bool = False  # They slow Polars, so it is told of them only once a chunk fails.

    def parse(self, chunk: bytes) -> pl.DataFrame | None:
        """`numbers` are floats if all their cells are plain, and else text."""
        if self.sep == b" ":
            chunk = _single_spaced(chunk)
        has_remarks = DOS_END.encode() in chunk[-3:] or (b"#" in chunk and _COMMENT.search(chunk))
        if has_remarks or not (self.numbers or self.texts):
            return None
        frame = None
        if self.numbers and (self.decimal == "." or (self.sep != b"," and b"." not in chunk)):
            frame = self._read(chunk, floats=set(self.numbers))
        if frame is None:
            frame = self._read(chunk, floats=set())
        if frame is None or self._has_padded_quote(chunk) or self._has_empty_row(chunk, frame):
            return None
        return frame if self._has_even_rows(chunk, frame) else None

    def _read(self, chunk: bytes, floats: set[int]) -> pl.DataFrame | None:
        marked = floats and self.has_markers and not self.texts  # Among words, NA may be a level.
        try:
            return pl.read_csv(
                chunk,
                has_header=False,
                separator=self.sep.decode(),
                encoding="utf8-lossy",
                columns=sorted([*self.numbers, *self.texts]),
                schema={
                    str(j): pl.Float64 if j in floats else pl.String for j in range(self.width)
                },
                decimal_comma=bool(floats) and self.decimal == ",",
                null_values=list(MARKERS) if marked else None,
                raise_if_empty=False,
            )
        except (pl.exceptions.PolarsError, OSError):  # It takes a leading x^ for compression.
            self.has_markers = True
            return None

    def _has_padded_quote(self, chunk: bytes) -> bool:
        """Polars takes a quote after a space for text."""
        padded = re.escape(self.sep) + rb' +"'
        return b'"' in chunk and self.sep != b" " and re.search(padded, chunk) is not None

    def _has_empty_row(self, chunk: bytes, frame: pl.DataFrame) -> bool:
        """One with no cells, or with only words where its first number should be."""
        sep = re.escape(self.sep)
        words = b""
        columns = frame.get_columns()
        if self.starts_with_number and self.width > 1:
            words = rb"(?:[^\n%s0-9][^\n%s]*)?" % (sep, sep)
            columns = [each for each in columns if each.name != "0" or each.dtype != pl.String]
        empty = rb'\n%s[ \t\r"%s]*\n' % (words, sep)
        return all(map(_has_blank, columns)) and re.search(empty, b"\n" + chunk) is not None

    def _has_even_rows(self, chunk: bytes, frame: pl.DataFrame) -> bool:
        """Polars pads short rows with nulls, and notices long ones only if it reads every column."""
        if frame.width == self.width and not frame[:, -1].null_count():
            return True
        marks = chunk.translate(None, bytes(set(range(256)) - set(self.sep + b'"\n')))
        if b'"' in marks:
            marks = re.sub(rb'"[^"\n]*"', b"", marks.replace(b'""', b""))
        return marks == (self.sep * (self.width - 1) + b"\n") * len(frame)


def _has_blank(series: pl.Series) -> bool:
    return series.has_nulls() or (series.dtype == pl.String and "" in series.str.strip_chars())


def _single_spaced(chunk: bytes) -> bytes:
    """Runs of spaces as one, and none at the ends of lines. A chunk with quotes is left alone."""
    if b'"' in chunk:
        return chunk
    codes = np.frombuffer(chunk.replace(b"\t", b" ").replace(b"\r", b" "), np.uint8)
    codes = codes[(codes != _SPACE) | (np.roll(codes, -1) > _SPACE)]
    return codes[(codes != _SPACE) | (np.roll(codes, 1) != _NEWLINE)].tobytes()
