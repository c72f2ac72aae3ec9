"""JSON lines, and JSON arrays of records."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.cells.numbers import is_number
from basisfit.io.columns import Kind
from basisfit.io.memory.lazy import LazyTable, polars_errors
from basisfit.io.options import ReadOptions
from basisfit.io.table import Spelling
from basisfit.io.text.chunks import TextFile

_CHUNK_CHARACTERS = 1 << 23
_HEAD_CHARACTERS = 1 << 14
_REMARK = re.compile(r"(?m)^[ \t\ufeff]*(?://|```).*")  # A comment, or a fence from Markdown.
_RECORD = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_TITLE = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*[^{\s]")  # Settings above a delimited table.
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*"|NaN|-?Infinity')
_CONSTANTS = {"NaN": "null", "Infinity": '"inf"', "-Infinity": '"-inf"'}
_FIX = 'Give one JSON object for each row, as to_json(orient="records") writes in pandas.'


def is_json(file: TextFile) -> bool:
    text = _REMARK.sub("", "".join(file.head)[:_HEAD_CHARACTERS])
    return bool(_RECORD.match(text)) and not _TITLE.match(text)


def strict_json(file: TextFile) -> Iterator[bytes]:
    """Polars takes only plain UTF-8, and not the NaN and Infinity that Python writes."""
    with file.decoded() as stream:
        try:
            while text := stream.read(_CHUNK_CHARACTERS) + stream.readline():
                text = text.replace("\r", "\n")
                if "//" in text or "```" in text:
                    text = _REMARK.sub("", text)
                if "NaN" in text or "Infinity" in text:
                    text = _STRING_OR_CONSTANT.sub(lambda m: _CONSTANTS.get(m[0], m[0]), text)
                yield text.lstrip("\ufeff \t\n").encode()
        except UnicodeError:
            raise BasisfitError(
                f"{file.title} is not in the encoding {file.encoding!r}. "
                'Give encoding= (--encoding), such as "cp1252".'
            ) from None


class JsonTable(LazyTable):
    """Lines are read in batches, and an array whole. Every record counts toward a column's type."""

    format_name = "JSON"
    layout_options = ("encoding",)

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
        # Some services put every value in quotes, which then say nothing of its type.
        self._is_untyped = all(
            each == pl.String or each.is_nested() for each in self._schema.values()
        )
        if all(dtype.is_nested() for dtype in self._schema.values()):
            raise BasisfitError(f"{title} holds collections, not rows of values. {_FIX}")

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        return super().kind(name, numeric=numeric or self._is_untyped, usual=usual)

    def spelling(self, name: str) -> Spelling:
        """Words are as in any text file. A number in quotes, such as "3.10", was meant as text."""
        example = self.example(name)
        return "quoted" if isinstance(example, str) and not is_number(example) else "exact"
