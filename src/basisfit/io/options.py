"""What users can say about how a table is to be read."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from basisfit.checks import one_of, whole_number
from basisfit.errors import BasisfitError, listing

MARKERS = ("NA", "N/A", "NaN", "null", "?", "#N/A")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}

FilePath = str | os.PathLike[str]
Markers = str | float | Iterable[str | float]
Readings = float | Sequence[float]


class ReadingOptions(TypedDict, total=False):
    """How to read a table. `File` describes each."""

    na: Markers
    keep: Readings
    date_format: str | None
    decimal: Literal[".", ","] | None
    sep: str | None
    encoding: str | None
    header: bool | None
    skip: int | None
    sheet: str | int | None


@dataclass(frozen=True)
class ReadOptions:
    """`ReadingOptions`, checked and in one form. None means that it is inferred."""

    na: tuple[str, ...] = ()
    date_format: str | None = None
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip: int | None = None
    sheet: str | int | None = None
    keep: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "na", _as_texts(self.na))
        object.__setattr__(self, "keep", _as_numbers(self.keep))
        if self.decimal is not None:
            one_of("decimal", self.decimal, (".", ","))
        if self.header not in (None, True, False) or type(self.header) is int:
            raise BasisfitError(
                f"header is {self.header!r}; give True or False. To pass over lines, give skip=."
            )
        if self.skip is not None:
            whole_number("skip", self.skip, 0)
        if self.sep is not None:
            object.__setattr__(self, "sep", _as_separator(self.sep))

    @staticmethod
    def of(given: Mapping[str, Any]) -> "ReadOptions":
        if not given:
            return _INFERRED
        known = [field.name for field in fields(ReadOptions)]
        if unknown := [name for name in given if name not in known]:
            raise BasisfitError(
                f"There is no option {listing(unknown)}. Those for reading are {listing(known)}."
            )
        return ReadOptions(**given)

    def lasting(self) -> "ReadOptions":
        """The options that belong to the data, not to one file, and so hold for predictions too."""
        return self if self is _INFERRED else ReadOptions(self.na, self.date_format, keep=self.keep)

    def markers(self) -> list[str]:
        return _markers(self.na)


@lru_cache(maxsize=16)
def _markers(na: tuple[str, ...]) -> list[str]:
    return ["", *(text.lower() for text in MARKERS + na)]


def _as_texts(na: Markers) -> tuple[str, ...]:
    given = na if isinstance(na, Iterable) and not isinstance(na, str) else [na]
    return tuple(str(marker).strip() for marker in given if marker is not None)


def _as_numbers(keep: Readings) -> tuple[float, ...]:
    try:
        return tuple(np.ravel(keep).astype(float).tolist())
    except (TypeError, ValueError):
        raise BasisfitError(f"keep is {keep!r}; give a number, or a list of them.") from None


def _as_separator(given: str) -> str:
    sep = _SEPARATOR_NAMES.get(given, given) if isinstance(given, str) else ""
    if len(sep.encode()) != 1 or sep in '"\r\n':
        raise BasisfitError(f'sep is {given!r}; give one character, "tab" or "space".')
    return sep


_INFERRED = ReadOptions()


class File:
    """A path with options for reading it, for use wherever a table is taken.

    Parameters
    ----------
    path : str, path or a list of them
        A file, a folder or a glob.
    **options
        Any of the following, which `lm` takes too. Whatever is left out is inferred.
    na : str, float or a list of them
        More markers of a missing value, such as ``"-"`` or ``-999``.
    keep : float or list of float
        Numbers that look like codes for a missing value, and are real readings.
    date_format : str
        How dates are written, such as ``"%d/%m/%Y"``.
    decimal : {".", ","}
        The decimal mark.
    sep : str
        What separates the cells of delimited text: one character, ``"tab"`` or ``"space"``.
    encoding : str
        The encoding of delimited text or JSON, such as ``"cp1252"``.
    header : bool
        Whether the first row names the columns. If not, they are ``c1``, ``c2`` and so on.
    skip : int
        The number of lines above the table.
    sheet : str or int
        A workbook's sheet, by its name or its number from 1.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> fit = bf.lm("y ~ x", {"x": [0, 1, 2, 3], "y": [1.1, 2.9, 4.9, 7.1]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "new.csv")
    ...     _ = path.write_text("site;x\\nnorth;1,500\\nsouth;2,500\\n")
    ...     fit.predict(bf.File(path, decimal=","))
    array([4., 6.])
    """

    def __init__(
        self, path: FilePath | Sequence[FilePath], **options: Unpack[ReadingOptions]
    ) -> None:
        ReadOptions.of(options)
        self.path = path
        self.options: dict[str, Any] = dict(options)

    def added_to(self, options: ReadOptions) -> ReadOptions:
        """Join the file's reading options to those of a call.

        They replace those that stay with a fit. No other may be given twice.

        Parameters
        ----------
        options : ReadOptions
            Those of the call.

        Returns
        -------
        ReadOptions

        Examples
        --------
        >>> from basisfit.io.options import ReadOptions
        >>> bf.File("data.csv", sep=";").added_to(ReadOptions()).sep
        ';'
        """
        merged = replace(options, **self.options)
        for name in self.options:
            given = getattr(options, name)
            if given not in (getattr(options.lasting(), name), getattr(merged, name)):
                raise BasisfitError(
                    f"{name}= is given both in bf.File and beside it. Give it once."
                )
        return merged
