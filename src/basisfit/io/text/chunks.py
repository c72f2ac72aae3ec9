"""A text file as chunks of UTF-8 that end with a record."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

import chardet

from basisfit.errors import BasisfitError

HEAD_BYTES = 1 << 19
CHUNK_BYTES = 1 << 23  # Small enough to be parsed from cache.
MAX_RECORD_BYTES = 1 << 26
_HEAD_ROWS = 600
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_OPENING_QUOTE = re.compile(rb'(?:^|[\n,;\t| ])"')


class TextFile:
    def __init__(self, path: Path, title: str, encoding: str | None, skip: int) -> None:
        self.path = path
        self.title = title
        with self._open() as file:
            head = file.read(HEAD_BYTES)
            self._packed = isinstance(file, gzip.GzipFile)
            self._size = path.stat().st_size
        found = encoding or chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
        # UTF-8 reads ASCII too, and whatever else may come below the head.
        self.encoding = (
            _checked(found).removesuffix("-sig") if found and found != "ascii" else "utf-8"
        )
        with self._open() as file, io.TextIOWrapper(file, self.encoding, "replace", "") as stream:
            lines = list(
                _first_lines(
                    islice(iter(lambda: stream.readline(MAX_RECORD_BYTES), ""), skip, None)
                )
            )
        self._as_it_is = self.encoding == "utf-8" and not any(line.endswith("\r") for line in lines)
        self.head = [line.rstrip("\r\n").removeprefix("\ufeff") + "\n" for line in lines]

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") as file:
                yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file  # type: ignore[misc]
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise BasisfitError(
                f"Cannot read {self.title}: {error}. Check that it is whole and readable."
            ) from None

    @property
    def is_large(self) -> bool:
        return self._size > CHUNK_BYTES

    @property
    def can_split(self) -> bool:
        """A quoted cell may hold a line end, and then a range could start in the middle of a row."""
        return (
            self._as_it_is
            and not self._packed
            and not any(line.count('"') % 2 for line in self.head)
        )

    def edge(self, skip_lines: int, part: int, parts: int) -> int:
        """The byte at which one of so many ranges of whole lines starts."""
        with self._open() as file:
            for _ in range(skip_lines):
                file.readline()
            if part:
                file.seek(file.tell() + (self._size - file.tell()) * part // parts)
                file.readline()
            return file.tell()

    def lines_before(self, edge: int) -> int:
        with self._open() as file:
            return sum(
                file.read(min(CHUNK_BYTES, edge - at)).count(b"\n")
                for at in range(0, edge, CHUNK_BYTES)
            )

    def chunks(
        self, skip_lines: int, part: int = 0, parts: int = 1
    ) -> Iterator[tuple[bytes, float]]:
        """Each ends with a newline, and comes with the share of the file that is read."""
        with self._open() as file, io.TextIOWrapper(file, self.encoding, "replace") as text:
            stream: IO[bytes] | IO[str] = file if self._as_it_is else text
            raw, stop = getattr(file, "fileobj", file), self._size
            if parts > 1:
                file.seek(self.edge(skip_lines, part, parts))
                stop = self.edge(skip_lines, part + 1, parts)
            else:
                for _ in range(skip_lines):
                    stream.readline()
            first = not skip_lines
            while chunk := _whole_lines(stream, stop if stream is raw else None):
                if first:
                    chunk, first = chunk.removeprefix(codecs.BOM_UTF8), False
                if b'"' in chunk and chunk.count(b'"') % 2 and _OPENING_QUOTE.search(chunk):
                    chunk += _rest_of_quote(stream)
                    if parts > 1 and raw.tell() > stop:
                        raise BasisfitError(
                            f"{self.title} has a line end within quotes, "
                            "so a cluster cannot split it. Use Parquet."
                        )
                yield chunk if chunk.endswith(b"\n") else chunk + b"\n", raw.tell() / max(stop, 1)


def _first_lines(lines: Iterator[str]) -> Iterator[str]:
    """Enough to judge the table by, past any comments."""
    rows = size = 0
    for line in lines:
        yield line
        rows += not line.startswith("# ")
        size += len(line)
        if rows >= _HEAD_ROWS or size >= (HEAD_BYTES if rows >= 12 else MAX_RECORD_BYTES):
            return


def _whole_lines(stream: IO[bytes] | IO[str], stop: int | None) -> bytes:
    """A plain file, which ends at `stop`, is measured first so that its bytes are copied only once."""
    if stop is None:
        return _utf8(stream.read(CHUNK_BYTES)) + _utf8(stream.readline(MAX_RECORD_BYTES))
    start = stream.tell()
    if start + CHUNK_BYTES < stop:
        stream.seek(start + CHUNK_BYTES)
        stream.readline(MAX_RECORD_BYTES)
        stop = stream.tell()
        stream.seek(start)
    return _utf8(stream.read(max(stop - start, 0)))


def _rest_of_quote(stream: IO[bytes] | IO[str]) -> bytes:
    """The lines up to the one that closes a quoted cell."""
    lines, size = [], 0
    while size < MAX_RECORD_BYTES and (line := _utf8(stream.readline(MAX_RECORD_BYTES))):
        lines.append(line)
        size += len(line)
        if line.count(b'"') % 2:
            break
    return b"".join(lines)


def _utf8(piece: bytes | str) -> bytes:
    return piece.encode() if isinstance(piece, str) else piece


def _checked(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise BasisfitError(
            f'encoding is {encoding!r}; give one such as "utf-8" or "cp1252".'
        ) from None
    return codecs.lookup(encoding).name
