"""The files that a path, a folder or a glob stands for, and the keys in Hive folders' names."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl

from basisfit.errors import BasisfitError

_HIDDEN = (".", "_", "~$")
_NO_KEY = ("__HIVE_DEFAULT_PARTITION__", "")


class DataFile(NamedTuple):
    path: str
    keys: tuple[pl.Series, ...] = ()  # One value each, from folders such as site=a.


def files_at(patterns: Sequence[str]) -> list[DataFile]:
    found = [each for pattern in patterns for each in _expanded(os.path.expanduser(pattern))]
    names = dict.fromkeys(name for _, keys in found for name in keys)
    columns = [
        _typed(pl.Series(name, [keys.get(name) for _, keys in found], pl.String)) for name in names
    ]
    return [
        DataFile(path, tuple(column.slice(row, 1) for column in columns if column.name in keys))
        for row, (path, keys) in enumerate(found)
    ]


def _expanded(pattern: str) -> list[tuple[str, dict[str, str | None]]]:
    """Only folders below the part of the pattern that is spelled out give keys."""
    is_folder = os.path.isdir(pattern)
    if not is_folder and (pattern == "-" or os.path.exists(pattern)):
        return [(pattern, {})]
    parts = PurePath(pattern).parts
    if is_folder:
        depth = len(parts)
        paths = list(_in_folder(pattern))
    else:
        depth = len(list(takewhile(lambda part: not glob.has_magic(part), parts)))
        paths = sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
        walks = "**" in pattern or any(_keys(path, depth) for path in paths)
        if walks and not any(map(_skipped, parts[depth:])):
            paths = [path for path in paths if not any(map(_skipped, PurePath(path).parts[depth:]))]
    if not paths:
        raise BasisfitError(f"There is no file at {pattern!r}. Check the path.")
    return [(path, _keys(path, depth)) for path in paths]


def _skipped(name: str) -> bool:
    """A key's name may start with an underscore."""
    return name.startswith(_HIDDEN) and not (name.startswith("_") and "=" in name)


def _in_folder(folder: str) -> Iterator[str]:
    try:
        names = sorted(name for name in os.listdir(folder) if not _skipped(name))
    except OSError as error:
        raise BasisfitError(f"Cannot read {folder}: {error.strerror}.") from None
    for name in names:
        if os.path.isfile(path := os.path.join(folder, name)):
            yield path
        elif "=" in name and os.path.isdir(path):
            yield from _in_folder(path)


def _keys(path: str, depth: int) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in PurePath(path).parts[depth:-1] if "=" in part[1:])
    return {unquote(name): None if text in _NO_KEY else unquote(text) for name, text in pairs}


def _typed(texts: pl.Series) -> pl.Series:
    """The first type that holds every folder's key, and keeps 3.1 apart from 3.10."""
    for convert in (
        lambda: texts.cast(pl.Int64),
        lambda: texts.cast(pl.Float64),
        lambda: texts.str.to_lowercase().replace_strict({"true": True, "false": False}),
        lambda: texts.str.to_date("%Y-%m-%d"),
        lambda: texts.str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S%.f"),
    ):
        with suppress(pl.exceptions.PolarsError):
            if (keys := convert()).n_unique() == texts.n_unique():
                return keys
    return texts.cast(pl.Categorical)
