"""One spreadsheet formula, in functions that Excel 2007 and LibreOffice both have."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from basisfit.bases.expression import (
    Argument,
    Call,
    Choice,
    Curve,
    DatePart,
    Equations,
    Expression,
    Lookup,
    Number,
    Sheet,
    horner,
    shifted,
)
from basisfit.errors import BasisfitError, counted, listing
from basisfit.present.export.pieces import TruncatedPowers, stretches_of
from basisfit.present.export.printer import ATOM, PRODUCT, Printer, comparisons, polynomials
from basisfit.present.export.sheets import Cubes, as_cubes
from basisfit.present.options import CellAddresses

MAX_LENGTH = 8192
_ROUNDING = 1e-13  # The relative error that a curve's shortened numbers may have.
_MAX_OPERANDS = 255
_MAX_BREAKS = 500  # More cannot fit, and take long to join into stretches.
_CELL = re.compile(r"([^\W\d]\w*!)?\$?[A-Za-z]{1,3}\$?[1-9][0-9]{0,6}")
# A literal holds 255 characters, and some take two.
_TEXT_PART = re.compile(r"[\x00-\x1f]|[^\x00-\x1f]{1,127}")
_FIRST_DATE = np.datetime64("1900-03-01")  # Excel takes 1900 for a leap year.

_DATE_PARTS = {
    "hour": "MOD(INT({}/36E5),24)",
    "weekday": "WEEKDAY(INT({}/864E5),3)",
    "month": "MONTH(INT({}/864E5))",
}


def cells_for(arguments: Sequence[Argument], cells: CellAddresses) -> dict[str, str]:
    """Each column's cell. `cells` lists them in order, or maps the columns' names to them."""
    names = [argument.name for argument in arguments]
    if cells is None:
        return {name: f"{_letters(index)}2" for index, name in enumerate(names)}
    given: list[object]
    if isinstance(cells, Mapping):
        given = [cells.get(name) for name in names] if len(cells) == len(names) else [cells]
    elif isinstance(cells, str):
        given = [cell.strip() for cell in cells.split(",")]
    else:
        given = list(cells) if isinstance(cells, Iterable) else [cells]
    if len(given) != len(names) or not all(
        isinstance(c, str) and _CELL.fullmatch(c) for c in given
    ):
        raise BasisfitError(
            f"cells is {cells!r}; give {counted(len(names), 'cell')}, "
            f"such as B2, $B$2 or Data!B2, for {listing(names)}."
        )
    return dict(zip(names, map(str, given), strict=True))


def _letters(index: int) -> str:
    return (_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _literal(value: float, digits: int = 15) -> str:
    return re.sub(r"E\+?(-?)0*", r"E\1", f"{value:.{digits}G}")


def _array(items: Iterable[str]) -> str:
    return f"{{{','.join(items)}}}"


def _string(text: str) -> str:
    return "&".join(
        f"CHAR({ord(part)})" if part < " " else '"' + part.replace('"', '""') + '"'
        for part in _TEXT_PART.findall(text)
    )


def _check_date(origin: np.datetime64) -> None:
    if origin < _FIRST_DATE:
        raise BasisfitError(
            f"The dates start on {origin}, and Excel's are right only from {_FIRST_DATE}. "
            "Fit to a column of years or days instead, or export it as sql, python or c."
        )


def _too_long() -> BasisfitError:
    return BasisfitError(
        f"The formula would pass a spreadsheet's limit of {MAX_LENGTH:,} characters. Fit fewer "
        "functions, as in s(x, 20) or s(a, b, 12), or fewer levels; export it as sql, python or c; "
        "or write the values to a file with basisfit predict."
    )


class Excel(Printer):
    operators: ClassVar[dict[str, str]] = {operator: operator for operator in "+-*/"}
    power = "{}^{}"
    functions: ClassVar[dict[str, str]] = {
        **{name: f"{name.upper()}({{}})" for name in ("log10", "exp", "sqrt", "abs", "sin", "cos")},
        **comparisons("IF({}OP{},1,0)", equal="=", unequal="<>"),
        "log": "LN({})",
        "log2": "LOG({},2)",
        "log1p": "IF(ABS({0})<0.5,2*ATANH(({0})/(2+({0}))),LN(1+({0})))",
        "tanh": "TANH({})",
        "min": "MIN({},{})",
        "max": "MAX({},{})",
        "modulo": "MOD({},{})",
        "sigmoid": "(1/(1+EXP(MIN(-({}),700))))",
    }

    def __init__(self, equations: Equations, cells: CellAddresses) -> None:
        super().__init__(equations)
        self.cells = cells_for(equations.arguments, cells)

    def document(self) -> str:
        guard = self._guard()
        values = map(self.show, self.equations.targets.values())
        formulas = [f"=IF({guard},{value},NA())" if guard else f"={value}" for value in values]
        if any(len(formula.encode("utf-16-le")) > 2 * MAX_LENGTH for formula in formulas):
            raise _too_long()
        return "\n".join(formulas)

    def number(self, number: Number) -> str:
        """Excel drops digits past the 15th, so those that count are added back."""
        text = _literal(number.value)
        rest = number.value - float(text)
        if abs(rest) <= number.slack:
            return text
        return f"({text}{'+' * (rest > 0)}{_literal(rest, 3)})"

    def argument(self, argument: Argument) -> str:
        cell = self.cells[argument.name]
        origin = self.equations.origin
        if argument.kind != "date":
            return cell
        _check_date(origin)
        return f"({cell}-DATE({str(origin).replace('-', ',')}))"

    def call(self, call: Call) -> str:
        if call.function != "remainder":
            return super().call(call)
        # MOD rounds its multiple of the period. Multiples of the leading 22 bits are exact.
        operand, period = call.operands
        assert isinstance(period, Number)
        x = self.show(operand, PRODUCT)
        tail = math.fmod(period.value, math.ulp(period.value) * 2**31)
        turns = f"INT({x}/{_literal(period.value)})"
        parts = (
            f"-{turns}*{self.show(Number(part))}" for part in (period.value - tail, tail) if part
        )
        return f"({x}{''.join(parts)})"

    def lookup(self, lookup: Lookup) -> str:
        argument = lookup.argument
        words = tuple(each for each in lookup.branches if each[0] in argument.words)
        codes = tuple(each for each in lookup.branches if each[0] not in argument.words)
        if words and codes:
            return (
                f"({self.lookup(Lookup(argument, words))}+{self.lookup(Lookup(argument, codes))})"
            )
        has = self._has_word if words and not argument.is_flag else self._has
        levels = [self._level(argument, level) for level, _ in lookup.branches]
        values = [self.show(branch, PRODUCT) for _, branch in lookup.branches]
        constants = re.compile(r'[-0-9.E]+|"([^"]|"")*"')  # All that an array may hold.
        if len(levels) > 1 and all(map(constants.fullmatch, levels + values)):
            return f"SUMPRODUCT({has(argument, _array(levels))}*{_array(values)})"
        terms = (f"{v}*{has(argument, level)}" for level, v in zip(levels, values, strict=True))
        return f"({'+'.join(terms)})"

    def date_part(self, part: DatePart) -> str:
        """In whole milliseconds, since a cell's fraction of a day may fall just short of the hour."""
        _check_date(self.equations.origin)
        days = self.cells[part.argument.name]
        if hours := part.argument.utc_offset:
            days = f"({days}+{self.cells[hours.name]}/24)"
        return _DATE_PARTS[part.function].format(f"ROUND({days}*864E5,0)")

    def choice(self, choice: Choice) -> str:
        values = _array(str(value) for value, _ in choice.branches)
        branches = ",".join(self.show(branch) for _, branch in choice.branches)
        return f"CHOOSE(MATCH({self.show(choice.operand)},{values},0),{branches})"

    def curve(self, curve: Curve) -> str:
        if len(curve.breaks) > _MAX_BREAKS:
            raise _too_long()
        left, *_, right = polynomials(curve, curve.operand)
        stretches = stretches_of(curve)
        values = [
            self.show(left),
            *(self._stretch(curve, each) for each in stretches),
            self.show(right),
        ]
        # Pieces meet, so a break may move by a tiny part of the narrowest.
        slack = _ROUNDING * float(np.diff(curve.breaks).min())
        breaks = [
            Number(at, slack) for at in (*(each.start for each in stretches), curve.breaks[-1])
        ]
        return self._bisect(self.show(curve.operand), breaks, values)

    def sheet(self, sheet: Sheet) -> str:
        """A column of functions, times a row of functions, times a table of weights."""
        if (found := as_cubes(sheet)) is None:
            return super().sheet(sheet)
        down, across, weights = found
        table = ";".join(",".join(map(_literal, row)) for row in weights)
        return f"SUMPRODUCT({{{table}}}*{self._cubes(down, ';')}*{self._cubes(across, ',')})"

    def _cubes(self, cubes: Cubes, separator: str) -> str:
        u = self.show(cubes.operand)
        inside = f"MEDIAN({_literal(cubes.low)},{u},{_literal(cubes.high)})"
        gaps = f"{inside}-{{{separator.join(map(_literal, cubes.knots))}}}"
        return f"ABS({gaps})*({gaps})*({gaps}+3*({u}-{inside}))"

    def _bisect(self, x: str, breaks: Sequence[Expression], values: list[str]) -> str:
        """Halving keeps the IFs far from the limit of 64 levels."""
        if not breaks:
            return values[0]
        half = len(breaks) // 2
        below = self._bisect(x, breaks[:half], values[: half + 1])
        above = self._bisect(x, breaks[half + 1 :], values[half + 1 :])
        return f"IF({x}<{self.show(breaks[half])},{below},{above})"

    def _stretch(self, curve: Curve, stretch: TruncatedPowers) -> str:
        u = shifted(curve.operand, stretch.origin)
        constant, *rest = stretch.coefficients
        numbers = [Number(constant, _ROUNDING * curve.height), *(Number(c, math.inf) for c in rest)]
        text = self.show(horner(u, numbers))
        if not any(stretch.weights):
            return text
        weights, knots = (_array(map(_literal, each)) for each in (stretch.weights, stretch.knots))
        return f"{text}+SUMPRODUCT({weights}*ABS({self.show(u, ATOM)}-{knots})^{len(rest)})"

    def _level(self, argument: Argument, level: str) -> str:
        if argument.moments:
            return _literal(argument.milliseconds(level))
        if level in argument.words and not argument.is_flag:
            return _string(level.rstrip(".") + ".")
        if argument.is_text:
            return _string(level)
        if float(_literal(float(level))) != float(level) and level.isdecimal():
            raise BasisfitError(
                f"The level {level} of {argument.name!r} has more than the 15 digits that a spreadsheet "
                "keeps. Put a letter before each level, or export it as sql or python."
            )
        return _literal(float(level))

    def _value(self, argument: Argument) -> str:
        """A level that is a number or a date may be held as text, such as 01."""
        cell = self.cells[argument.name]
        if argument.kind or not (argument.numeric_levels or argument.moments):
            return cell
        return f'IF(ISTEXT({cell}),IFERROR(VALUE({cell}),""),{cell})'

    def _has_word(self, argument: Argument, levels: str) -> str:
        """Both sides end in one dot."""
        cell = self.cells[argument.name]
        return f'EXACT(LOWER({cell})&IF(RIGHT({cell})=".","","."),LOWER({levels}))'

    def _has(self, argument: Argument, levels: str) -> str:
        cell = self._value(argument)
        if argument.moments:
            _check_date(np.datetime64(min(argument.moments), "us").astype("datetime64[D]"))
            return f"(ROUND((N({cell})-DATE(1970,1,1))*864E5,0)={levels})"
        if argument.is_flag:  # As text, TRUE is "TRUE" in Excel and "1" in LibreOffice.
            cell = f'IF(ISLOGICAL({cell}),IF({cell},"true","false"),{cell})'
            return f"EXACT(LOWER({cell}),LOWER({levels}))"
        # A spreadsheet's = ignores case.
        return f"EXACT({cell},{levels})" if argument.is_text else f"({cell}={levels})"

    def _guard(self) -> str:
        """Otherwise an empty cell would count as 0, and an unseen level as the baseline."""
        arguments = self.equations.arguments
        cells = [self._value(argument) for argument in arguments if not argument.is_text]
        groups = (cells[i : i + _MAX_OPERANDS] for i in range(0, len(cells), _MAX_OPERANDS))
        counts = [f"COUNT({','.join(group)})" for group in groups]
        categories = [argument for argument in arguments if argument.levels]
        counts += [
            self.lookup(Lookup(each, tuple((level, Number(1.0)) for level in each.levels)))
            for each in categories
        ]
        return f"{'+'.join(counts)}={len(cells) + len(categories)}" if counts else ""
