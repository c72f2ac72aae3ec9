"""JSON lines, and JSON arrays of records."""

import json
import re
from pathlib import Path
from typing import IO

import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.cells.numbers import is_number
from basisfit.io.memory.lazy import LazyTable, polars_errors
from basisfit.io.options import ReadOptions
from basisfit.io.table import Spelling

_CHUNK_CHARACTERS = 1 << 23
_REMARK = re.compile(r"(?m)^[ \t\ufeff]*(?://|```).*")  # A comment, or a fence from Markdown.
_RECORD = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_TITLE = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*[^{\s]")  # Settings above a delimited table.
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*"|NaN|-?Infinity')
_CONSTANTS = {"NaN": "null", "Infinity": '"inf"', "-Infinity": '"-inf"'}
_FIX = 'Give one JSON object for each row, as to_json(orient="records") writes in pandas.'


def is_json(head: bytes) -> bool:
    text = _REMARK.sub("", head.decode(json.detect_encoding(head), "replace"))
    return bool(_RECORD.match(text)) and not _TITLE.match(text)


def copy_as_strict_json(path: Path, title: str, encoding: str | None, copy: IO[bytes]) -> None:
    """Polars takes only plain UTF-8, and not the NaN and Infinity that Python writes."""
    with path.open("rb") as file:
        encoding = encoding or json.detect_encoding(file.read(4))
    try:
        with path.open(encoding=encoding) as stream:
            while text := stream.read(_CHUNK_CHARACTERS) + stream.readline():
                if "//" in text or "```" in text:
                    text = _REMARK.sub("", text)
                if "NaN" in text or "Infinity" in text:
                    text = _STRING_OR_CONSTANT.sub(lambda m: _CONSTANTS.get(m[0], m[0]), text)
                copy.write((text if copy.tell() else text.lstrip("\ufeff \t\n")).encode())
    except (UnicodeError, LookupError):
        raise BasisfitError(
            f'{title} is not in the encoding {encoding!r}. Give encoding= (--encoding), such as "cp1252".'
        ) from None


class JsonTable(LazyTable):
    """Lines are read in batches, and an array whole. Every record counts toward a column's type."""

    def __init__(self, path: Path, title: str, options: ReadOptions) -> None:
        with path.open("rb") as file:
            is_array = file.read(1) == b"["
        with polars_errors(f"{title} as JSON", f"Check that it is whole. {_FIX}"):
            if is_array:
                frame = pl.read_json(path, infer_schema_length=None).lazy()
            else:
                schema = pl.scan_ndjson(path, infer_schema_length=None).collect_schema()
                frame = pl.scan_ndjson(path, schema=schema)
        super().__init__(frame, options, title)
        if all(dtype.is_nested() for dtype in self._schema.values()):
            raise BasisfitError(f"{title} holds collections, not rows of values. {_FIX}")

    def spelling(self, name: str) -> Spelling:
        """Words are as in any text file. A number in quotes, such as "3.10", was meant as text."""
        example = self.example(name)
        return "quoted" if isinstance(example, str) and not is_number(example) else "exact"
