"""Which level a label is: one rule for terms, groups and clusters, in the fit and after it.

Text in a frame is exact. A sheet has no types, so there a column of numbers is read by value,
spellings of one word are one level, and a bare NA is missing.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple
from unicodedata import normalize

from basisfit.errors import listing, warn
from basisfit.io.cells.numbers import TRUTHS, is_number
from basisfit.io.columns import Integers
from basisfit.io.options import ReadOptions
from basisfit.io.table import Spelling, Table

MISSING = -1
MAX_LEVELS = 5000
_CODE_LETTERS = 3
_LARGEST_WHOLE = 1e30  # Larger numbers keep their exponent.
# Among words the case counts, since Na is sodium, Nan a name and null a hypothesis.
_WORD_MARKERS = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "?"})


class Matching(NamedTuple):
    """What a fit keeps, beside its levels, to place the labels of new rows."""

    numeric: bool  # Then 1, 01 and 1.0 are one level, and NA is missing.
    loose: bool = False  # Then depot and DEPOT are one level.
    dropped: tuple[str, ...] = ()  # Labels that only dropped rows had.


class Settled(NamedTuple):
    matching: Matching
    renamed: dict[str, str | None]  # Labels that are shown otherwise, or None where missing.


def settle(
    table: Table, name: str, labels: Collection[str], counts: Callable[[], Mapping[str, float]]
) -> Settled:
    """From all of a column's distinct labels. `counts` gives their rows, if they are needed."""
    spelling = table.spelling(name)
    if spelling == "exact":
        return _as_typed(table, name, labels)
    if are_plain_integers(labels) or _are_codes_of_one_width(labels):
        return Settled(Matching(True), {})
    if numeric := are_numbers(labels, table.options):
        renamed = _by_value(labels, table.options)
    else:
        missing = _markers_among(labels) if spelling == "bare" else set()
        renamed = dict.fromkeys(sorted(missing)) | _by_word(labels, counts)
        _note_missing(table, name, missing)
        if "NA" in labels and "NA" not in missing:
            table.note(f"'NA' in {name} as a level")
        _warn_of_lookalikes(name, [label for label in labels if label not in renamed])
    _note_merges(table, name, labels, renamed)
    dropped = tuple(sorted(label for label, shown in renamed.items() if shown is None))
    return Settled(Matching(numeric, not numeric, dropped), renamed)


def _as_typed(table: Table, name: str, labels: Collection[str]) -> Settled:
    """Nothing is merged. Among numbers that were kept as text, NA is still missing."""
    if are_plain_integers(labels) or all(map(is_number, labels)):
        return Settled(Matching(not isinstance(table.example(name), str)), {})
    _warn_of_lookalikes(name, labels)
    if not are_numbers(labels, table.options):
        return Settled(Matching(False), {})
    missing = sorted(label for label in labels if number_label(label, table.options) is None)
    _note_missing(table, name, missing)
    return Settled(Matching(False, dropped=tuple(missing)), dict.fromkeys(missing))


def _note_missing(table: Table, name: str, markers: Collection[str]) -> None:
    if markers:
        table.note(f"{listing(sorted(markers))} in {name} as missing")


class LabelIndex:
    """Finds labels among the levels of a fit."""

    def __init__(self, levels: Sequence[str], matching: Matching, options: ReadOptions) -> None:
        self._levels = levels
        self._matching = matching
        self._options = options
        self.exact = {level: position for position, level in enumerate(levels)}
        self._dropped = set(matching.dropped)

    def find(self, label: str, spelling: Spelling) -> int | None:
        """The level's position; MISSING; or None for a label that the fit never saw."""
        if (position := self.exact.get(label)) is not None:
            return position
        position = self._find_respelled(label, spelling)
        return MISSING if position is None and label in self._dropped else position

    def words(self) -> frozenset[str]:
        """The levels that new rows of any table may spell in another case."""
        levels = self._levels if self._matching.loose else ()
        words = (each for each in levels if _word(each) == _word(each.swapcase()))
        return frozenset(
            each
            for each in words
            if self._by_word[_word(each)] is not None and each != each.swapcase()
        )

    def _find_respelled(self, label: str, spelling: Spelling) -> int | None:
        if self._matching.numeric:
            number = number_label(label, self._options)
            return MISSING if number is None else self._by_value.get(number)
        if spelling == "bare" and label in self._markers:
            return MISSING
        if label in TRUTHS.values():  # True in a frame is labelled 1, and in a file True.
            return next((i for word, i in self._by_word.items() if TRUTHS.get(word) == label), None)
        loose = self._matching.loose or spelling != "exact"
        return self._by_word.get(_word(label)) if loose else None

    @cached_property
    def _markers(self) -> set[str]:
        return _markers_among([*self._levels, *_WORD_MARKERS])

    @cached_property
    def _by_value(self) -> dict[str, int | None]:
        return self._keyed(lambda label: number_label(label, self._options) or label)

    @cached_property
    def _by_word(self) -> dict[str, int | None]:
        return self._keyed(_word)

    def _keyed(self, key_of: Callable[[str], str]) -> dict[str, int | None]:
        """None where several levels share a key."""
        levels: dict[str, int | None] = {}
        for position, key in enumerate(map(key_of, self._levels)):
            levels[key] = None if key in levels else position
        return dict.fromkeys(map(key_of, self._matching.dropped), MISSING) | levels


def number_label(label: str, options: ReadOptions) -> str | None:
    """One spelling for each number; None for a marker of a missing value; other text unchanged."""
    if label.lower() in options.markers():
        return None
    label = TRUTHS.get(label.lower(), label)
    if re.fullmatch(r"[+-]?[0-9]+,(?:[0-9]{1,2}|[0-9]{4,})", label):
        label = label.replace(",", ".")
    if whole := re.fullmatch(r"([+-]?[0-9]{1,300})(?:\.0*)?", label):
        return str(int(whole[1]))
    if not is_number(label):
        return label
    value = float(label)
    return str(int(value)) if value.is_integer() and abs(value) < _LARGEST_WHOLE else repr(value)


def in_order(levels: Iterable[str]) -> list[str]:
    """Numbers by value, and other text as in a dictionary, which is R's order."""
    ordered = sorted(levels, key=lambda label: (label.casefold(), label.swapcase()))
    if all(map(is_number, ordered)):  # Long identifiers tie as floats.
        ordered.sort(key=lambda label: Decimal(label if label.isdigit() else float(label)))
    return ordered


def are_plain_integers(labels: Collection[str]) -> bool:
    if isinstance(labels, Integers):
        return True
    joined = "\n".join(labels)
    matched = re.fullmatch(r"(?:(?:0|-?[1-9][0-9]{0,38})(?:\n|$))*+", joined)
    return bool(matched) and joined.count("\n") < len(labels)


def _are_codes_of_one_width(labels: Collection[str]) -> bool:
    joined = "".join(labels)
    return joined.isascii() and joined.isdigit() and len(set(map(len, labels))) == 1


def are_numbers(labels: Collection[str], options: ReadOptions) -> bool:
    """Whether each label is a number or a marker, and some label is a number."""
    return all(
        is_number(label)
        or (label.lower() not in TRUTHS and is_number(number_label(label, options) or "0"))
        for label in labels
    ) and any(number_label(label, options) for label in labels)


def _by_value(labels: Collection[str], options: ReadOptions) -> dict[str, str | None]:
    numbers = {label: number_label(label, options) for label in sorted(labels)}
    # A code such as 007 is shown with its zeros.
    codes = {n: label for label, n in numbers.items() if n and re.fullmatch("0[0-9]+", label)}
    shown = {label: n and codes.get(n, n) for label, n in numbers.items()}
    return {label: each for label, each in shown.items() if each != label}


def _markers_among(labels: Collection[str]) -> set[str]:
    """Among two-letter codes, NA is Namibia or North America."""
    markers = set(_WORD_MARKERS.intersection(labels))
    if not markers or len(markers) == len(labels):
        return set()
    words = [label for label in labels if label not in markers]
    codes = sum(len(word) == 2 and word.isalpha() and word.isupper() for word in words)
    return markers - {"NA"} if codes * 2 > len(words) else markers


def _plain(label: str) -> str:
    return " ".join(normalize("NFKC", label).casefold().rstrip(".").split())


def _word(label: str) -> str:
    """The same for all spellings of a word. In codes (mW) and genotypes (AaBb) the case counts."""
    plain = _plain(label)
    is_code = sum(map(str.isalpha, plain)) <= _CODE_LETTERS or plain[::2] == plain[1::2]
    return label if is_code else plain


def _alike(labels: Collection[str], key_of: Callable[[str], str]) -> list[list[str]]:
    """The sets of two or more labels that share a key."""
    plain = normalize("NFKC", "\0".join(labels)).casefold().replace(".", "")
    if len(set("".join(plain.split()).split("\0"))) == len(labels):
        return []  # No two are alike even without case, points and spaces; quick for millions.
    sets: dict[str, list[str]] = {}
    for label in sorted(labels):
        sets.setdefault(key_of(label), []).append(label)
    return [each for each in sets.values() if len(each) > 1]


def _by_word(
    labels: Collection[str], counts: Callable[[], Mapping[str, float]]
) -> dict[str, str | None]:
    """A word is shown in its commonest spelling, or else its plainest."""
    words = _alike([label for label in labels if label not in _WORD_MARKERS], _word)
    rows = counts() if words else {}

    def rank(label: str) -> tuple[float, bool, str]:
        return -rows.get(label, 0), label.casefold() != _plain(label), label.swapcase()

    renamed: dict[str, str | None] = {}
    for spellings in words:
        shown, *others = sorted(spellings, key=rank)
        renamed |= dict.fromkeys(others, shown)
    return renamed


def _note_merges(
    table: Table, name: str, labels: Collection[str], renamed: Mapping[str, str | None]
) -> None:
    spellings: dict[str | None, list[str]] = {}
    for label in labels if renamed else ():
        spellings.setdefault(renamed.get(label, label), []).append(label)
    merged = {label for each in spellings.values() if len(each) > 1 for label in each}
    note_spellings(table, name, {k: v for k, v in renamed.items() if v and k in merged})


def note_spellings(table: Table, name: str, renamed: Mapping[str, str], most: int = 6) -> None:
    pairs = [f"{label!r} as {renamed[label]!r}" for label in sorted(renamed)]
    if pairs:
        more = f" and {len(pairs) - most:,} more" * (len(pairs) > most)
        table.note(f"in {name}, {', '.join(pairs[:most])}{more}")


def _warn_of_lookalikes(name: str, labels: Collection[str]) -> None:
    if len(labels) <= MAX_LEVELS and (alike := _alike(labels, _plain)):
        warn(
            f"The column {name!r} has both {alike[0][0]!r} and {alike[0][1]!r}, which count as "
            "different levels. If they are one, spell them alike."
        )
