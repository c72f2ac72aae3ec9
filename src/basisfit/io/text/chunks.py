"""A text file as chunks of UTF-8 that end with a record."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from basisfit.errors import BasisfitError
from basisfit.io.table import WHOLE_FILE, Range

HEAD_BYTES = 1 << 19
CHUNK_BYTES = 1 << 23  # Small enough to be parsed from cache.
MAX_RECORD_BYTES = 1 << 26
GZIP_START = b"\x1f\x8b"
DOS_END = "\x1a"  # The end-of-file mark.
HEAD_ROWS = 600
_LEAST_HEAD_ROWS = 12  # However wide they are.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_OPENING_QUOTE = re.compile(rb'(?:^|[\n,;\t| ])"')


class Chunk(NamedTuple):
    text: bytes  # It ends with a newline.
    done: float  # The share of the file that has been read with it.


class TextFile:
    """Plain or in gzip."""

    def __init__(self, path: Path, title: str, encoding: str | None, skip: int) -> None:
        self.path = path
        self.title = title
        self._skip = skip
        with self._open() as file:
            self._start = file.read(HEAD_BYTES)
            self._packed = isinstance(file, gzip.GzipFile)
            self._size = path.stat().st_size
        self.encoding = _codec(encoding or _detected(self._start))

    @cached_property
    def _lines(self) -> list[str]:
        with self.decoded(errors="replace") as stream:
            return list(_first_lines(stream, self._skip))

    @cached_property
    def head(self) -> list[str]:
        """Its first lines after the `skip`, each with a newline."""
        return [line.rstrip("\r\n").removeprefix("\ufeff") + "\n" for line in self._lines]

    @cached_property
    def _is_plain(self) -> bool:
        """Then its bytes need neither decoding nor new line ends."""
        return self.encoding == "utf-8" and not any(line.endswith("\r") for line in self._lines)

    def short_text(self) -> str | None:
        """All that follows the `skip`, with a newline after each line. None for a long file."""
        if len(self._start) == HEAD_BYTES:
            return None
        text = self._start.decode(self.encoding, "replace").removeprefix("\ufeff")
        text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n") + "\n"
        return text.split("\n", self._skip)[-1]

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") as file:
                yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP_START else file  # type: ignore[misc]
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise BasisfitError(
                f"Cannot read {self.title}: {error}. Check that it is whole and readable."
            ) from None

    @contextmanager
    def decoded(self, errors: str = "strict") -> Iterator[IO[str]]:
        """The whole text, with its own line ends."""
        with self._open() as file, io.TextIOWrapper(file, self.encoding, errors, "") as stream:
            yield stream

    @property
    def is_large(self) -> bool:
        return self._size > CHUNK_BYTES

    @property
    def can_split(self) -> bool:
        """A quoted cell may hold a line end, and then a range could start in the middle of a row."""
        open_quote = any(line.count('"') % 2 for line in self.head)
        return self._is_plain and not self._packed and not open_quote

    def _edge(self, skip_lines: int, part: int, parts: int) -> int:
        """The byte at which one of so many ranges of whole lines starts."""
        with self._open() as file:
            for _ in range(skip_lines):
                file.readline()
            if part:
                file.seek(file.tell() + (self._size - file.tell()) * part // parts)
                file.readline()
            return file.tell()

    def lines_before(self, skip_lines: int, rows: Range) -> int:
        edge = self._edge(skip_lines, *rows)
        with self._open() as file:
            sizes = (min(CHUNK_BYTES, edge - start) for start in range(0, edge, CHUNK_BYTES))
            return sum(file.read(size).count(b"\n") for size in sizes)

    def chunks(self, skip_lines: int, rows: Range = WHOLE_FILE) -> Iterator[Chunk]:
        part, parts = rows
        with self._open() as file, io.TextIOWrapper(file, self.encoding, "replace") as text:
            stream: IO[bytes] | IO[str] = file if self._is_plain else text
            raw = getattr(file, "fileobj", file)
            stop = self._size
            if parts > 1:
                file.seek(self._edge(skip_lines, part, parts))
                stop = self._edge(skip_lines, part + 1, parts)
            else:
                for _ in range(skip_lines):
                    stream.readline()
            at_start = not skip_lines
            while chunk := _whole_lines(stream, stop if stream is raw else None):
                if at_start:
                    chunk = chunk.removeprefix(codecs.BOM_UTF8)
                    at_start = False
                if b'"' in chunk and chunk.count(b'"') % 2 and _OPENING_QUOTE.search(chunk):
                    chunk += _rest_of_quote(stream)
                    if parts > 1 and raw.tell() > stop:
                        raise BasisfitError(
                            f"{self.title} has a line end within quotes, "
                            "so a cluster cannot split it. Use Parquet."
                        )
                chunk += b"" if chunk.endswith(b"\n") else b"\n"
                yield Chunk(chunk, raw.tell() / max(stop, 1))


def _detected(start: bytes) -> str | None:
    import chardet  # Slow to load, and data in memory never need it.

    return chardet.detect(start, include_encodings=_ENCODINGS)["encoding"]


def _codec(encoding: str | None) -> str:
    """Python's name for it. UTF-8 reads ASCII too, and whatever else may come below the head."""
    if encoding is None or encoding == "ascii":
        return "utf-8"
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise BasisfitError(
            f'encoding is {encoding!r}; give one such as "utf-8" or "cp1252".'
        ) from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _first_lines(stream: IO[str], skip: int) -> Iterator[str]:
    """Enough to judge the table by, past any comments."""
    rows = size = 0
    for line in islice(iter(lambda: stream.readline(MAX_RECORD_BYTES), ""), skip, None):
        yield line
        rows += not line.startswith("# ")
        size += len(line)
        limit = HEAD_BYTES if rows >= _LEAST_HEAD_ROWS else MAX_RECORD_BYTES
        if rows >= HEAD_ROWS or size >= limit:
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
    lines = []
    size = 0
    while size < MAX_RECORD_BYTES and (line := _utf8(stream.readline(MAX_RECORD_BYTES))):
        lines.append(line)
        size += len(line)
        if line.count(b'"') % 2:
            break
    return b"".join(lines)


def _utf8(piece: bytes | str) -> bytes:
    return piece.encode() if isinstance(piece, str) else piece
