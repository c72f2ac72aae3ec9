"""One file as a table. Its format is known from its first bytes, and archives are unpacked."""

import gzip
import lzma
import os
import re
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import IO

from basisfit.errors import BasisfitError, listing
from basisfit.io.files.json_records import JsonTable, is_json, strict_json
from basisfit.io.files.parquet import ParquetTable
from basisfit.io.options import ReadOptions
from basisfit.io.table import Table
from basisfit.io.text.chunks import GZIP_START, TextFile
from basisfit.io.text.delimited import DelimitedTable
from basisfit.io.text.workbook import WorkbookTable

# An archive may unpack to the larger of these.
MAX_UNPACKED_BYTES = 1 << 28
MAX_UNPACKING_RATIO = 200
_HEAD_BYTES = 1 << 14
_COPY_BYTES = 1 << 20
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_GZIP_WINDOW = zlib.MAX_WBITS | 16
_PARQUET = re.compile(rb"PAR1[^A-Za-z0-9,;\t \r\n]")  # Not a header that starts with PAR1.
_OTHER_ARCHIVE = re.compile(
    rb"(?s)\xfd7zXZ|BZh\d1AY&SY|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar[\0 ]"
)
_XLS = b"\xd0\xcf\x11\xe0"
_WORKBOOK_PARTS = {"[Content_Types].xml", "xl/workbook.xml", "META-INF/manifest.xml"}
_LITTER = re.compile(r"(?i)\..*|~\$.*|__MACOSX|thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.\w+)?")
# A password or an unknown method of compression is a RuntimeError.
_DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeError)


def open_path(name: str, options: ReadOptions, wanted: Sequence[str]) -> Table:
    """A fit may read its rows twice, so a pipe is copied."""
    title = "standard input" if name == "-" else name
    open_file = partial(_open_file, title=title, options=options, wanted=wanted)
    try:
        if name == "-":
            return _from_copy(_blocks(sys.stdin.buffer), open_file)
        if not os.path.isfile(name):
            with open(name, "rb") as pipe:
                return _from_copy(_blocks(pipe), open_file)
        return open_file(Path(name))
    except OSError as error:
        raise BasisfitError(f"Cannot read {title}: {error.strerror or error}.") from None


def _open_file(
    path: Path, title: str, options: ReadOptions, wanted: Sequence[str], *, unpacked: bool = False
) -> Table:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    gzipped = head.startswith(GZIP_START)
    if gzipped:
        with suppress(zlib.error):  # The text reader reports the damage.
            head = zlib.decompressobj(_GZIP_WINDOW).decompress(head, _HEAD_BYTES)
    if _OTHER_ARCHIVE.match(head):
        raise BasisfitError(f"{title} is an archive other than zip or gzip. Unpack it.")
    if not (_PARQUET.match(head) or head.startswith((*_ZIP, _XLS))):
        return _open_text(
            TextFile(path, title, options.encoding, options.skip or 0), options, wanted
        )
    member = _only_member(path, title) if head.startswith(_ZIP) and not gzipped else None
    if gzipped or member:
        if unpacked:
            raise BasisfitError(f"{title} is an archive within an archive. Unpack it.")
        inner = f"{member} in {title}" if member else title
        open_copy = partial(_open_file, title=inner, options=options, wanted=wanted, unpacked=True)
        return _from_copy(_limited(_unpacked(path, member, title), path, title), open_copy)
    if _PARQUET.match(head):
        return ParquetTable(path, title, options)
    return WorkbookTable(path, title, wanted, options)


def _open_text(file: TextFile, options: ReadOptions, wanted: Sequence[str]) -> Table:
    if not is_json(file):
        return DelimitedTable(file, wanted, options)
    open_copy = partial(JsonTable, title=file.title, options=options)
    return _from_copy(_limited(strict_json(file), file.path, file.title), open_copy)


def _from_copy(content: Iterable[bytes], open_file: Callable[[Path], Table]) -> Table:
    """The table in a temporary file, which lives as long as the table."""
    folder = tempfile.TemporaryDirectory(prefix="basisfit-")
    try:
        with (path := Path(folder.name, "copy")).open("wb") as file:
            file.writelines(content)
        table = open_file(path)
    except BaseException:
        folder.cleanup()
        raise
    weakref.finalize(table, folder.cleanup)
    return table


def _blocks(stream: IO[bytes] | BufferedIOBase) -> Iterator[bytes]:
    return iter(partial(stream.read, _COPY_BYTES), b"")


@contextmanager
def _unpacking(title: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGED as error:
        raise BasisfitError(
            f"Cannot read {title} as a workbook or an archive: {error}. "
            "Check that it is whole and has no password."
        ) from None


def _only_member(path: Path, title: str) -> str | None:
    """The table in a zip archive. None for a workbook, which is a zip archive too."""
    with _unpacking(title), zipfile.ZipFile(path) as archive:
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
    if _WORKBOOK_PARTS.intersection(names):
        return None
    names = [name for name in names if not any(map(_LITTER.fullmatch, PurePosixPath(name).parts))]
    if not names:
        raise BasisfitError(f"{title} is a zip archive with no table in it.")
    if len(names) > 1:
        raise BasisfitError(
            f"{title} holds several files: {listing(names)}. "
            "Unpack it, and give one of them or their folder."
        )
    return names[0]


def _unpacked(path: Path, member: str | None, title: str) -> Iterator[bytes]:
    """A zip archive's member, or with none, a gzip file."""
    with _unpacking(title):
        if member is None:
            with gzip.open(path) as packed:
                yield from _blocks(packed)
        else:
            with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
                yield from _blocks(stream)


def _limited(content: Iterable[bytes], path: Path, title: str) -> Iterator[bytes]:
    """So that a small archive cannot fill the disk."""
    room = max(MAX_UNPACKED_BYTES, MAX_UNPACKING_RATIO * path.stat().st_size)
    for block in content:
        room -= len(block)
        if room < 0:
            raise BasisfitError(
                f"{title} unpacks to over {MAX_UNPACKING_RATIO} times its size, "
                "the limit for an archive. If you trust it, unpack it first."
            )
        yield block
