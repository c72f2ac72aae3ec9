"""What users can say about how a table is to be read."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from basisfit.checks import one_of, whole_number
from basisfit.errors import BasisfitError, listing

MARKERS = ("NA", "N/A", "NaN", "null", "?", "#N/A")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. None means that it is inferred."""

    na: Any = ()
    date_format: str | None = None
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip: int | None = None
    sheet: str | int | None = None
    keep: Any = ()  # Numbers that look like codes for a missing value, and are not.

    def __post_init__(self) -> None:
        given = (
            self.na if isinstance(self.na, Iterable) and not isinstance(self.na, str) else [self.na]
        )
        object.__setattr__(
            self, "na", tuple(str(text).strip() for text in given if text is not None)
        )
        try:
            object.__setattr__(self, "keep", tuple(np.ravel(self.keep).astype(float).tolist()))
        except (TypeError, ValueError):
            raise BasisfitError(
                f"keep is {self.keep!r}; give a number, or a list of them."
            ) from None
        if self.decimal is not None:
            one_of("decimal", self.decimal, (".", ","))
        if self.header not in (None, True, False) or type(self.header) is int:
            raise BasisfitError(
                f"header is {self.header!r}; give True or False. To pass over lines, give skip=."
            )
        if self.skip is not None:
            whole_number("skip", self.skip, 0)
        if self.sep is not None:
            sep = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.sep, self.sep)
            if not isinstance(sep, str) or len(sep.encode()) != 1 or sep in '"\r\n':
                raise BasisfitError(f'sep is {self.sep!r}; give one character, "tab" or "space".')
            object.__setattr__(self, "sep", sep)

    @staticmethod
    def of(given: dict[str, Any]) -> "ReadOptions":
        known = [field.name for field in fields(ReadOptions)]
        if unknown := [name for name in given if name not in known]:
            raise BasisfitError(
                f"There is no option {listing(unknown)}. Those for reading are {listing(known)}."
            )
        return ReadOptions(**given)

    def lasting(self) -> "ReadOptions":
        """The options that belong to the data, not to one file, and so hold for predictions too."""
        return ReadOptions(self.na, self.date_format, keep=self.keep)

    def markers(self) -> list[str]:
        return ["", *(text.lower() for text in MARKERS + self.na)]


class File:
    """A path with options for reading it, wherever a table is taken: `File("new.csv", sep=";")`."""

    def __init__(self, path: Any, **options: Any) -> None:
        ReadOptions.of(options)
        self.path, self.options = path, options

    def added_to(self, options: ReadOptions) -> ReadOptions:
        """The file's options replace those that stay with a fit; no other may be given twice."""
        merged = replace(options, **self.options)
        for name in self.options:
            given = getattr(options, name)
            if given not in (getattr(options.lasting(), name), getattr(merged, name)):
                raise BasisfitError(
                    f"{name}= is given both in bf.File and beside it. Give it once."
                )
        return merged
