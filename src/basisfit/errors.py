"""The package's refusals, warnings and notes."""

import inspect
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

_PACKAGE = os.path.dirname(__file__) + os.sep


class BasisfitError(ValueError):
    """Input that cannot be used. The message gives the value, what was expected and the fix.

    Every refusal is one of these, and so also a `ValueError`.

    Examples
    --------
    >>> try:
    ...     bf.Polynomial(-1)
    ... except bf.BasisfitError:
    ...     print("refused")
    refused
    """


class TooFewRows(BasisfitError):
    """A fit that more rows could make possible."""


class NoRows(TooFewRows):
    """Nothing is left to fit."""


class NoSuchKey(BasisfitError, KeyError):
    """Also a `KeyError`, which a mapping's `in` and `get` rely on."""

    __str__ = BasisfitError.__str__


class BasisfitWarning(UserWarning):
    """A result that stands but needs attention, as when rows were dropped.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=bf.BasisfitWarning):
    ...     bf.fit([1, 2, 3, 4], [1, 3, 4, np.nan]).n_dropped
    1
    """


class ExtrapolationWarning(BasisfitWarning):
    """A curve was evaluated far outside the data that it was fitted to.

    Examples
    --------
    >>> import warnings
    >>> fit = bf.fit([0, 1, 2, 3], [0, 1, 4, 9], bf.Polynomial(2))
    >>> with warnings.catch_warnings(action="ignore", category=bf.ExtrapolationWarning):
    ...     fit.predict([100])
    array([10000.])
    """


def warn(message: str, category: type[BasisfitWarning] = BasisfitWarning) -> None:
    """Warn at the user's line, however deep in the package the cause was found."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[object], most: int = 12) -> str:
    """Quoted items for a message, cut short where there are many."""
    every = list(items)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(map(repr, every[:most])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def no_such_column(name: object, known: Sequence[str]) -> str:
    """The message for an unknown column, with the nearest known one."""
    folded = {column.casefold(): column for column in known}
    close = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
    return f"There is no column {name!r}.{hint} The columns are {listing(known)}."


def check_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise BasisfitError(f"More than one column is named {listing(repeated)}. Rename them.")


def no_usable_rows(dropped: int = 0) -> NoRows:
    cause = (
        f"{dropped:,} have a missing value"
        if dropped
        else "there are none, or none is complete with a weight above zero"
    )
    return NoRows(f"There are no rows to fit: {cause}. Give at least one complete row.")


def dropped_rows(count: int) -> str:
    return (
        f"Dropped {counted(count, 'row')} for missing values. "
        'Pass missing="raise" (--missing raise) to refuse such rows.'
    )


def missing_extra(what: str, extra: str) -> str:
    return f'{what} needs the {extra} extra. In the basisfit folder, run: pip install ".[{extra}]"'


class Note(NamedTuple):
    """Something that a reader of the results must know. Code tells notes apart by their topic."""

    topic: str
    text: str
