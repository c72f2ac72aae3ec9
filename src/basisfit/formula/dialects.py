"""Hints for formulas that were written for R, mgcv or patsy. Each hint can be used as it stands."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import sqrt
from typing import NamedTuple

import numpy as np

from basisfit.bases.registry import formula_bases
from basisfit.bases.spline import Smooth
from basisfit.errors import BasisfitError
from basisfit.formula import arithmetic
from basisfit.formula.syntax import Node, parse, quoted
from basisfit.io.columns import NUMBER
from basisfit.io.table import Batch, Table

_MODULES = ("np.", "numpy.", "math.", "splines.")
_PI = frozenset(f"{module}pi" for module in _MODULES)
_RENAMED = {
    "ln": "log",
    "fabs": "abs",
    "absolute": "abs",
    "pmin": "min",
    "pmax": "max",
    "minimum": "min",
    "maximum": "max",
    "as.numeric": "I",
    "as.double": "I",
}
_PERIODS = {"hour": "24", "weekday": "7", "month": "12"}
_CUBIC = 3
_EVEN_KNOTS = "Its knots are evenly spaced, and not at quantiles."


class _Call(NamedTuple):
    """One whose arguments have been translated."""

    values: list[Node]
    named: dict[str, Node]
    table: Table

    def get(self, place: int | None, *names: str) -> Node | None:
        """An argument, by its position or by any of its names."""
        if place is not None and place < len(self.values):
            return self.values[place]
        return next((self.named[name] for name in names if name in self.named), None)


class _Hint(NamedTuple):
    text: str
    caveat: str = ""


class _Spread(NamedTuple):
    """Of a column's values."""

    size: int
    mean: float
    squares: float  # About the mean.
    low: float
    high: float
    is_whole: bool

    @staticmethod
    def of(batch: Batch) -> "_Spread":
        values = np.asarray(batch.columns[0], np.float64)
        values = values[np.isfinite(values)]
        mean = float(values.sum()) / max(len(values), 1)
        squares = float(np.square(values - mean).sum())
        low = values.min(initial=np.inf)
        high = values.max(initial=-np.inf)
        return _Spread(len(values), mean, squares, low, high, not (values % 1).any())

    def plus(self, other: "_Spread") -> "_Spread":
        size = self.size + other.size
        share = other.size / max(size, 1)
        gap = other.mean - self.mean
        return _Spread(
            size,
            self.mean + share * gap,
            self.squares + other.squares + self.size * share * gap**2,
            min(self.low, other.low),
            max(self.high, other.high),
            self.is_whole and other.is_whole,
        )


def _spread(node: Node, table: Table) -> _Spread | None:
    """None unless it is a column of numbers that vary."""
    with suppress(BasisfitError):
        if node.kind == "name" and table.kind(name := table.find(node.text)) == NUMBER:
            found = table.fold(((name, NUMBER),), _Spread.of, _Spread.plus)
            return found if found.low < found.high else None
    return None


def _written(function: str, *values: object, **named: object) -> str:
    keywords = (f"{name}={value}" for name, value in named.items() if value is not None)
    return f"{function}({', '.join([*(str(v) for v in values if v is not None), *keywords])})"


def _whole(node: Node | None) -> int | None:
    return int(node.text) if node and node.kind == "number" and node.text.isdecimal() else None


def _category(column: Node, reference: Node | None = None) -> _Hint:
    if column.is_call("C") and column.children:
        column = column.children[0]
    if any(part.kind == "comparison" for part in column.walk()):
        return _Hint(str(column if column.is_call("I") else column.inside("I")))
    return _Hint(_written("C", column, ref=reference))


def _factor(call: _Call) -> _Hint:
    levels = call.get(1, "levels")
    return _category(call.values[0], next(iter(levels.children), None) if levels else None)


def _coded(call: _Call) -> _Hint | None:
    """patsy's C(g, Treatment("b")), and other contrasts."""
    if (coding := call.get(1, "contrast")) is None:
        return _factor(call) if "levels" in call.named else None
    if coding.is_call("Treatment") and coding.children:
        return _category(call.values[0], coding.children[0].walk()[-1])
    if coding.kind in ("string", "number"):
        return _category(call.values[0], coding)
    caveat = "Each level is compared with the first, which changes no prediction."
    return _category(call.values[0])._replace(caveat=caveat)


def _b_spline(call: _Call) -> _Hint:
    degree = call.get(None, "degree")
    if knots := call.get(None, "knots"):
        return _Hint(_written("spline", call.values[0], knots=knots, degree=degree))
    size = call.get(1, "df") or degree or _CUBIC
    return _Hint(_written("spline", call.values[0], size, degree=degree), _EVEN_KNOTS)


def _natural_spline(call: _Call) -> _Hint:
    caveat = "It is straight beyond the data, but its curvature is not held to 0 at the ends."
    if knots := call.get(None, "knots"):
        return _Hint(_written("spline", call.values[0], knots=knots), caveat)
    size = _whole(call.get(1, "df")) or _CUBIC
    degree = size if size < _CUBIC else None
    return _Hint(_written("spline", call.values[0], size, degree=degree), caveat)


def _cyclic(call: _Call, by: Node | None = None) -> _Hint:
    x = call.values[0]
    period = _PERIODS.get(x.text) if x.kind == "call" else None
    if spread := _spread(x, call.table):  # Whole hours from 0 to 23 repeat after 24.
        period = f"{spread.high - spread.low + spread.is_whole:.6g}"
    with suppress(BasisfitError):
        if x.kind == "name" and call.table.kind(call.table.find(x.text)).name == "date":
            period = '"1y"'
    return _Hint(_written("s", x, period=period or 1, by=by), "Check that this is the period.")


def _smooth(call: _Call) -> _Hint:
    """mgcv's s() and te()."""
    columns = [value for value in call.values if arithmetic.columns_in(value)]
    kind = (call.get(None, "bs") or Node("string", "tp")).text
    by = call.get(None, "by")
    if kind in ("cc", "cp") and len(columns) == 1:
        return _cyclic(call, by)
    if kind == "re":
        return _Hint(f"(1 | {columns[0]})")
    if kind in ("fs", "sz") and len(columns) > 1:
        by = parse(_category(columns.pop()).text, "sum")
    size = _whole(call.get(len(columns), "k", "df", "n")) if len(columns) == 1 else None
    size = size and max(size, _CUBIC)
    if size and not by and str(call.get(None, "fx")) in ("TRUE", "T"):
        return _Hint(_written("spline", *columns, max(size - 1, _CUBIC)))
    own = {name: call.get(None, name) for name in Smooth.formula_keywords}
    return _Hint(_written("s", *columns, size, by=by, **own))


def _own_smooth(call: _Call) -> _Hint | None:
    foreign = {"k", "bs", "fx", "m", "sp", "xt", "id", "df"}
    return _smooth(call) if foreign & call.named.keys() else None


def _pure_interaction(call: _Call) -> _Hint:
    caveat = "It holds the curve in each column too." * (len(call.values) > 1)
    return _smooth(call)._replace(caveat=caveat)


def _polynomial(call: _Call) -> _Hint | None:
    if "raw" not in call.named:
        return None
    text = _written("poly", *call.values, degree=call.get(None, "degree"))
    return _Hint(text, "Its coefficients are always those of the raw powers.")


def _scaled(call: _Call, *, divides: bool = True, lost: int = 1) -> _Hint:
    """`lost` is taken from the count in the variance: R's divisor is n - 1, and patsy's is n."""
    x = call.values[0]
    spread = _spread(x, call.table)
    if spread is None or call.values[1:] or call.named.keys() - {"scale"}:
        return _Hint(str(x.inside("I")), "The fit loses no digits without scaling.")
    centred = f"{x} {'+' if spread.mean < 0 else '-'} {abs(spread.mean):.10g}"
    if not divides or str(call.get(None, "scale")) in ("FALSE", "F"):
        return _Hint(f"I({centred})", "That is the column's mean.")
    deviation = sqrt(spread.squares / (spread.size - lost))
    return _Hint(f"I(({centred}) / {deviation:.10g})", "Those are its mean and standard deviation.")


def _either(call: _Call) -> _Hint:
    test, yes, no = call.values
    if (str(yes), str(no)) == ("1", "0"):
        return _Hint(f"I({test})")
    otherwise = f" + (1 - ({test})) * ({no})" * (str(no) != "0")
    return _Hint(f"I(({test}) * ({yes}){otherwise})")


def _logarithm(call: _Call) -> _Hint | None:
    if (base := call.get(1, "base")) is None:
        return None
    x = call.values[0]
    return _Hint(f"log{base}({x})" if str(base) in ("2", "10") else f"I(log({x}) / log({base}))")


def _several_targets(call: _Call) -> _Hint:
    is_simple = ("name", "call")
    return _Hint(" + ".join(str(v if v.kind in is_simple else v.inside("I")) for v in call.values))


# None means that the call is basisfit's own.
_TRANSLATIONS: dict[str, Callable[[_Call], _Hint | None]] = {
    **dict.fromkeys(("factor", "as.factor", "ordered", "as.character"), _factor),
    "relevel": lambda call: _category(call.values[0], call.get(1, "ref")),
    "interaction": lambda call: _Hint(" * ".join(_category(v).text for v in call.values)),
    "C": _coded,
    "bs": _b_spline,
    **dict.fromkeys(("ns", "cr", "rcs"), _natural_spline),
    "cc": _cyclic,
    "s": _own_smooth,
    **dict.fromkeys(("te", "t2", "lo"), _smooth),
    "ti": _pure_interaction,
    "poly": _polynomial,
    "polym": lambda call: _Hint(_written("poly", *call.values, call.get(None, "degree") or 1)),
    "Q": lambda call: _Hint(quoted(call.values[0].text)),
    "scale": _scaled,
    "standardize": lambda call: _scaled(call, lost=0),
    "center": lambda call: _scaled(call, divides=False),
    **dict.fromkeys(("ifelse", "where"), _either),
    "log": _logarithm,
    **dict.fromkeys(("power", "pow"), lambda call: _Hint("I(({})^({}))".format(*call.values))),
    "square": lambda call: _Hint(f"I(({call.values[0]})^2)"),
    "expm1": lambda call: _Hint(f"I(exp({call.values[0]}) - 1)"),
    "clip": lambda call: _Hint("min(max({}, {}), {})".format(*call.values)),
    "wday": lambda call: _Hint(f"weekday({call.values[0]})", "It counts from 0 on Monday."),
    "cbind": _several_targets,
    "c": lambda call: _Hint(f"[{', '.join(map(str, call.values))}]"),
}


def _hint_for(node: Node, table: Table) -> _Hint | None:
    if node.kind == "name" and node.text in _PI:
        return None if node.text in table.names else _Hint("pi")
    if node.kind != "call":
        return None
    name = node.text.rpartition(".")[2] if node.text.startswith(_MODULES) else node.text
    bases = formula_bases()
    if node.text in bases and name not in ("s", "poly"):  # A user's own may have any name.
        return None
    name = _RENAMED.get(name, name)
    values = [child for child in node.children if child.kind != "keyword"]
    named = {child.text: child.children[0] for child in node.children if child.kind == "keyword"}
    if name in _TRANSLATIONS:
        with suppress(IndexError, ValueError):  # The call is not sound in its own language.
            if hint := _TRANSLATIONS[name](_Call(values, named, table)):
                return hint
    is_renamed = name != node.text and name in arithmetic.NAMES
    return _Hint(str(replace(node, text=name))) if is_renamed else None


def refuse_foreign(tree: Node, table: Table) -> None:
    """Names the first term that is written otherwise here, and the whole formula as it would be."""
    if not any(_hint_for(node, table) for node in tree.walk()):
        return
    found: list[tuple[Node, Node]] = []
    caveats = []

    def translated(node: Node) -> Node:
        earlier = len(found)
        new = replace(node, children=tuple(map(translated, node.children)))
        if hint := _hint_for(new, table):
            with suppress(BasisfitError):
                new = parse(hint.text, "sum")
                found[earlier:] = [(node, new)]
                caveats.append(
                    hint.caveat and f" For {new}: {hint.caveat[0].lower()}{hint.caveat[1:]}"
                )
        return new

    whole = translated(tree)
    if not found:
        return
    old, new = found[0]
    text = " ~ ".join(map(str, whole.children)) if whole.kind == "formula" else str(whole)
    remarks = "".join(dict.fromkeys(caveats))
    raise old.error(f"Formulas here have no {old}. Did you mean {new}?{remarks} Write: {text}")
