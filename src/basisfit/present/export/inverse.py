"""The inverse of a monotone curve, as code: a formula for a line, and otherwise bisection.

Bisection on the exported curve itself serves every basis, adds no error of its own, and takes a
fixed number of steps, which firmware can plan for.
"""

from collections.abc import Callable
from math import ceil, log2
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from basisfit.bases.expression import Argument, Equations, Expression
from basisfit.errors import BasisfitError
from basisfit.formula.reader import as_formula_reader
from basisfit.formula.syntax import quoted
from basisfit.inference.calibration.monotone import Monotone, monotone
from basisfit.inference.fitted import FittedModel
from basisfit.inference.prediction.original_scale import column_of, undone
from basisfit.inference.questions.axis import Given, axis_of, checked_given
from basisfit.present.export.c import C, c_string
from basisfit.present.export.python import Python
from basisfit.present.export.variables import input_expression

_READING = Argument("reading", "number")
_BITS = 53
_AT_THE_END = 1e-12  # Of the values: rounding must not put an end's own reading out of range.


class Inverse(NamedTuple):
    name: str  # Of the column that is solved for.
    curve: Monotone
    given: dict[str, float | str]
    reading: Expression  # On the fitted scale.
    reading_name: str
    reading_ends: list[float]  # On the user's.

    @property
    def sign(self) -> float:
        return 1.0 if self.curve.at_high > self.curve.at_low else -1.0

    @property
    def steps(self) -> int:
        """Enough for every bit of the smallest x, or of the range where that holds 0."""
        low, high = self.curve[:2]
        smallest = min(abs(low), abs(high)) if low * high > 0 else high - low
        return _BITS + ceil(log2((high - low) / smallest))

    def accepted(self) -> tuple[float, float]:
        least, most = sorted([self.curve.at_low, self.curve.at_high])
        slack = _AT_THE_END * max(abs(least), abs(most))
        return least - slack, most + slack

    def line(self) -> str:
        low, high, at_low, at_high, _ = self.curve
        shift = f"- {at_low!r}" if at_low >= 0 else f"+ {-at_low!r}"
        return f"{low!r} + (reading {shift}) * {(high - low) / (at_high - at_low)!r}"

    def description(self, quote: Callable[[str], str]) -> list[str]:
        least, most = self.reading_ends
        settings = ", ".join(
            f"{quote(name)} = {quote(value) if isinstance(value, str) else value}"
            for name, value in self.given.items()
        )
        return [
            f"The {quote(self.name)} that gives a reading of {quote(self.reading_name)}"
            f"{f', at {settings}' if settings else ''}.",
            f"Readings from {least:.10g} to {most:.10g} give values from {self.curve.low:.10g} to "
            f"{self.curve.high:.10g}.",
            "Any other reading gives NaN.",
        ]


def inverse_of(
    fitted: FittedModel,
    target: int,
    arguments: tuple[Argument, ...],
    *,
    within: ArrayLike | None,
    given: Given | None,
    original: bool,
) -> Inverse:
    fitted.refuse_quantile("An inverse")
    for argument in arguments:
        if argument.kind == "date":
            raise BasisfitError(
                f"An inverse is exported for numbers, and {argument.name!r} holds dates. Use invert."
            )
    with np.errstate(all="ignore"):
        axis = axis_of(fitted.reader, fitted.summary.ranges(), given=given)
    try:
        curve = monotone(fitted, target, axis, axis.read(within) or axis.span())
    except BasisfitError as error:
        raise BasisfitError(
            f"{error} Choose a stretch with within=(low, high) (--within), or fit it with "
            'shape="increasing" or "decreasing".'
        ) from None
    reader = as_formula_reader(fitted.reader)
    settings = checked_given(fitted.reader, given)

    def setting(argument: Argument) -> float | str:
        name = quoted(argument.name)
        if argument.kind:
            return float(reader.evaluated([name], settings)[0])
        level = argument.levels[int(reader.evaluated([f"C({name})"], settings)[0])]
        return level if argument.is_text else float(level)

    fixed = {each.name: setting(each) for each in arguments if each.name != axis.name}
    ends = np.array([curve.at_low, curve.at_high])
    name = reader.labels.targets[target]
    reading: Expression = _READING
    if original:
        node = reader.target_nodes[target]
        ends = undone(node, ends)
        name = column_of(node)
        reading = input_expression(node, {name: _READING})
    return Inverse(axis.name, curve, fixed, reading, name, sorted(ends.tolist()))


def _falls_short(inverse: Inverse, equations: Equations, quote: Callable[[str], str]) -> str:
    """Whether the curve at `middle` has yet to reach the reading."""
    values = (inverse.given.get(each.name) for each in equations.arguments)
    spelled = (
        "middle" if value is None else quote(value) if isinstance(value, str) else repr(value)
        for value in values
    )
    return f"predict({', '.join(spelled)}) {'<' if inverse.sign > 0 else '>'} reading"


def _printed(printer: C | Python, inverse: Inverse) -> tuple[str, str]:
    """The code of `predict`, and the expression that puts a reading on its scale."""
    forward = printer.document()
    printer.names[_READING] = _READING.name
    return forward, printer.show(inverse.reading)


def in_c(equations: Equations, inverse: Inverse) -> str:
    forward, reading = _printed(C(equations), inverse)
    least, most = inverse.accepted()
    body = [f"reading = {reading};"] * (inverse.reading is not _READING)
    body += [f"if (!(reading >= {least!r} && reading <= {most!r}))", "    return NAN;"]
    if inverse.curve.is_straight:
        body.append(f"return {inverse.line()};")
    else:
        body += [
            f"double low = {inverse.curve.low!r};",
            f"double high = {inverse.curve.high!r};",
            f"for (int step = 0; step < {inverse.steps}; step++) {{",
            "    double middle = low + (high - low) / 2.0;",
            f"    if ({_falls_short(inverse, equations, c_string)})",
            "        low = middle;",
            "    else",
            "        high = middle;",
            "}",
            "return low + (high - low) / 2.0;",
        ]
    notes = "\n * ".join(inverse.description(c_string))
    code = "\n    ".join(body)
    return f"{forward}\n\n/* {notes}\n */\ndouble invert(double reading)\n{{\n    {code}\n}}"


def in_python(equations: Equations, inverse: Inverse) -> str:
    forward, reading = _printed(Python(equations), inverse)
    least, most = inverse.accepted()
    body = [f"# {line}" for line in inverse.description(repr)]
    body.append("reading = np.asarray(reading, np.float64)")
    if inverse.reading is not _READING:
        body += [
            'with np.errstate(all="ignore"):',
            f"    reading = {reading}",
        ]
    if inverse.curve.is_straight:
        body.append(f"found = {inverse.line()}")
    else:
        body += [
            f"low = np.full(reading.shape, {inverse.curve.low!r})",
            f"high = np.full(reading.shape, {inverse.curve.high!r})",
            f"for _ in range({inverse.steps}):",
            "    middle = low + (high - low) / 2",
            f"    short = {_falls_short(inverse, equations, repr)}",
            "    low = np.where(short, middle, low)",
            "    high = np.where(short, high, middle)",
            "found = low + (high - low) / 2",
        ]
    body.append(
        f"return np.where((reading >= {least!r}) & (reading <= {most!r}), found, np.nan)[()]"
    )
    return f"{forward}\n\n\ndef invert(reading):\n    " + "\n    ".join(body)
