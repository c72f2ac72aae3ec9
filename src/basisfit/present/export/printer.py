"""What the styles share: operators, brackets and names."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar

from basisfit.bases.expression import (
    Argument,
    Call,
    Chain,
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
from basisfit.errors import BasisfitError
from basisfit.formula.arithmetic import COMPARISONS

SUM, PRODUCT, POWER, ATOM = range(4)


class Printer(ABC):
    """The methods for each kind of node, and the `functions`, give text that needs no brackets."""

    operators: ClassVar[dict[str, str]] = {"+": " + ", "-": " - ", "*": " * ", "/": " / "}
    brackets: ClassVar[str] = "({})"
    power: ClassVar[str | None] = None  # Where it is an operator, and not among the functions.
    functions: ClassVar[dict[str, str]] = {}  # Templates for those not written as name(operands).

    def __init__(self, equations: Equations) -> None:
        self.equations = equations
        self.curves: list[Curve] = []  # Those that are defined apart from the expression.

    @abstractmethod
    def document(self) -> str: ...

    @abstractmethod
    def argument(self, argument: Argument) -> str: ...

    @abstractmethod
    def lookup(self, lookup: Lookup) -> str: ...

    @abstractmethod
    def curve(self, curve: Curve) -> str: ...

    @abstractmethod
    def date_part(self, part: DatePart) -> str: ...

    @abstractmethod
    def choice(self, choice: Choice) -> str: ...

    def sheet(self, sheet: Sheet) -> str:
        return self.show(sheet.expanded, ATOM)

    def number(self, number: Number) -> str:
        return repr(number.value)

    def show(self, expression: Expression, least: int = SUM) -> str:
        """In brackets if it binds less tightly than `least`."""
        text, binding = self._bound(expression)
        return text if binding >= least else self.brackets.format(text)

    def call(self, call: Call) -> str:
        operands = [self.show(operand) for operand in call.operands]
        template = self.functions.get(call.function)
        return template.format(*operands) if template else f"{call.function}({', '.join(operands)})"

    def summands(self, expression: Expression) -> list[str]:
        """The outermost sum's terms with their signs, to be set one to a line."""
        if not (isinstance(expression, Chain) and expression.is_sum):
            return [self.show(expression)]
        first, *rest = expression.operands
        signed = zip(expression.operators, rest, strict=True)
        return [self.show(first), *(f"{sign} {self.show(term, PRODUCT)}" for sign, term in signed)]

    def numbered(self, curve: Curve) -> int:
        if curve not in self.curves:
            self.curves.append(curve)
        return self.curves.index(curve) + 1

    def _bound(self, expression: Expression) -> tuple[str, int]:
        match expression:
            case Number(value):
                if not math.isfinite(value):
                    raise BasisfitError(
                        f"The equation holds the number {value}. Rescale the columns, and fit again."
                    )
                text = self.number(expression)
                return text, PRODUCT if text.startswith("-") or " " in text else ATOM
            case Chain(operators, (first, *rest)):
                binding = SUM if expression.is_sum else PRODUCT
                return self.show(first, binding) + "".join(
                    self.operators[operator] + self.show(operand, binding + 1)
                    for operator, operand in zip(operators, rest, strict=True)
                ), binding
            case Call("negative", (operand,)):  # A spreadsheet takes -x^2 for (-x)^2.
                return "-" + self.show(operand, ATOM), SUM
            case Call("power", operands) if self.power:
                return self.power.format(*(self.show(each, ATOM) for each in operands)), POWER
            case Call():
                return self.call(expression), ATOM
            case Lookup():
                return self.lookup(expression), ATOM
            case DatePart():
                return self.date_part(expression), ATOM
            case Choice():
                return self.choice(expression), ATOM
            case Curve():
                return self.curve(expression), ATOM
            case Sheet():
                return self.sheet(expression), ATOM
        assert isinstance(expression, Argument)
        return self.argument(expression), ATOM


def comparisons(template: str, **spelled: str) -> dict[str, str]:
    """A template for each, from one with OP for the operator. `spelled` overrides == and !=."""
    symbols = {"==": spelled.get("equal", "=="), "!=": spelled.get("unequal", "!=")}
    return {each: template.replace("OP", symbols.get(each, each)) for each in COMPARISONS}


def polynomials(curve: Curve, x: Expression) -> list[Expression]:
    """Each piece as an expression in x."""
    return [
        horner(shifted(x, origin), [Number(float(c)) for c in coefficients])
        for origin, coefficients in curve.pieces
    ]


def table_rows(curve: Curve) -> list[str]:
    """For each piece: its origin, then its coefficients from the lowest power, padded with zeros."""
    width = len(curve.pieces[1].coefficients)
    return [
        ", ".join(map(repr, [origin, *map(float, terms), *[0.0] * (width - len(terms))]))
        for origin, terms in curve.pieces
    ]


def identifiers(
    names: Iterable[str],
    is_reserved: Callable[[str], bool],
    keep: Callable[[str], bool] = lambda _: False,
) -> list[str]:
    """Distinct names for code. None starts with an underscore, which is left to the code's own."""
    chosen: dict[str, None] = {}
    for name in names:
        word = name if keep(name) else re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        word = word if word[:1].isalpha() else f"x{word}"
        word += "_" * is_reserved(word)
        while word in chosen:
            word += "_"
        chosen[word] = None
    return list(chosen)
