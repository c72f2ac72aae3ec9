"""The styles for reading: plain text and LaTeX."""

from typing import ClassVar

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
    is_zero,
)
from basisfit.formula.arithmetic import COMPARISONS
from basisfit.formula.syntax import quoted
from basisfit.present.export.printer import PRODUCT, Printer, comparisons, polynomials

_LONGEST_LINE = 76
_U = Argument("u", "number")
_BRACKET = "[...] is 1 where it holds, and otherwise 0."
_DATE_PARTS = {
    "hour": "hour() runs from 0 to 23, in local time.",
    "weekday": "weekday() runs from 0 on Monday to 6, in local time.",
    "month": "month() runs from 1 to 12, in local time.",
}
_TEX_ESCAPES = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _joined(terms: list[str], new_line: str) -> str:
    return (" " if sum(map(len, terms)) <= _LONGEST_LINE else new_line).join(terms)


class Text(Printer):
    power = "{}^{}"
    functions: ClassVar[dict[str, str]] = {
        **comparisons("[{} OP {}]", equal="="),
        "sigmoid": "(1 / (1 + exp(-({}))))",
        **dict.fromkeys(("remainder", "modulo"), "mod({}, {})"),
    }
    at_most: ClassVar[str] = "<="
    curve_name: ClassVar[str] = "f{}({})"

    def __init__(self, equations: Equations) -> None:
        super().__init__(equations)
        self.remarks: dict[str, str] = {}  # On the notation that has been used.

    def document(self) -> str:
        lines = [
            f"{self.words(target)} = " + _joined(self.summands(expression), "\n    ")
            for target, expression in self.equations.targets.items()
        ]
        for number, curve in enumerate(self.curves, 1):
            lines.append(self.curve_name.format(number, "u") + " =")
            lines += [f"    {value}  if {where}" for value, where in self.cases(curve)]
        return "\n".join(lines + self.notes())

    def words(self, text: str) -> str:
        return _one_line(text)

    def name(self, argument: Argument) -> str:
        return self.words(quoted(argument.name))

    def number(self, number: Number) -> str:
        return repr(number.value).removesuffix(".0")

    def argument(self, argument: Argument) -> str:
        name = self.name(argument)
        if argument.kind != "date":
            return name
        zone = " UTC" * any(each.zoned for each in self.equations.arguments)
        self.remarks["days"] = f"days() counts the days since {self.equations.origin}{zone}."
        return f"{self.words('days')}({name})"

    def lookup(self, lookup: Lookup) -> str:
        argument = lookup.argument
        branches = [
            (self.words(repr(level) if argument.is_text else level), branch)
            for level, branch in lookup.branches
        ]
        return self._indicators(self.name(argument), branches)

    def date_part(self, part: DatePart) -> str:
        self.remarks[part.function] = _DATE_PARTS[part.function]
        return f"{self.words(part.function)}({self.name(part.argument)})"

    def choice(self, choice: Choice) -> str:
        branches = [(str(value), each) for value, each in choice.branches if not is_zero(each)]
        operand = self.show(choice.operand)
        return self._indicators(operand, branches) if branches else "0"

    def call(self, call: Call) -> str:
        if call.function in COMPARISONS:
            self.remarks["bracket"] = _BRACKET
        return super().call(call)

    def _indicators(self, operand: str, branches: list[tuple[str, Expression]]) -> str:
        self.remarks["bracket"] = _BRACKET
        terms = [
            f"{self.show(branch, PRODUCT)}{self.operators['*']}[{operand} = {value}]"
            for value, branch in branches
        ]
        signed = (f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in terms[1:])
        return self.brackets.format(terms[0] + "".join(signed))

    def curve(self, curve: Curve) -> str:
        return self.curve_name.format(self.numbered(curve), self.show(curve.operand))

    def cases(self, curve: Curve) -> list[tuple[str, str]]:
        breaks = [self.show(Number(at)) for at in curve.breaks]
        lows = ["", *(f"{at} {self.at_most} " for at in breaks)]
        highs = [*(f" < {at}" for at in breaks), ""]
        return [
            (self.show(piece), f"{low}u{high}")
            for piece, low, high in zip(polynomials(curve, _U), lows, highs, strict=True)
        ]

    def notes(self) -> list[str]:
        arguments = self.equations.arguments
        notes = [self.remarks["days"]] if "days" in self.remarks else []
        for argument in filter(lambda each: each.levels, arguments):
            levels = ", ".join(map(repr if argument.is_text else str, argument.levels))
            notes.append(f"{quoted(argument.name)} is one of {levels}.")
        notes += [text for key, text in self.remarks.items() if key != "days"]
        return list(map(self.words, notes))


class Latex(Text):
    """For maths mode, with amsmath."""

    operators: ClassVar[dict[str, str]] = Text.operators | {"*": r" \cdot "}
    brackets = r"\left({}\right)"
    power = "{{{}}}^{{{}}}"
    functions: ClassVar[dict[str, str]] = {
        **{name: rf"\{name}\left({{}}\right)" for name in ("exp", "sin", "cos", "tanh")},
        **{name: rf"\{name}\left({{}}, {{}}\right)" for name in ("min", "max")},
        **comparisons(r"\left[{} OP {}\right]", equal="=", unequal=r"\ne"),
        "<=": r"\left[{} \le {}\right]",
        ">=": r"\left[{} \ge {}\right]",
        "log2": r"\log_{{2}}\left({}\right)",
        "log1p": r"\ln\left(1 + \left({}\right)\right)",
        "log": r"\ln\left({}\right)",
        "log10": r"\log_{{10}}\left({}\right)",
        "sqrt": r"\sqrt{{{}}}",
        "abs": r"\left|{}\right|",
        "sigmoid": r"\frac{{1}}{{1 + \exp\left(-\left({}\right)\right)}}",
        **dict.fromkeys(("remainder", "modulo"), r"\operatorname{{mod}}\left({}, {}\right)"),
    }
    at_most = r"\le"
    curve_name = r"f_{{{}}}\left({}\right)"

    def document(self) -> str:
        lines = [
            f"{self.words(target)} &= " + _joined(self.summands(expression), " \\\\\n&\\quad ")
            for target, expression in self.equations.targets.items()
        ]
        for number, curve in enumerate(self.curves, 1):
            cases = " \\\\\n".join(f"{value} & {where}" for value, where in self.cases(curve))
            name = self.curve_name.format(number, "u")
            lines.append(f"{name} &= \\begin{{cases}}\n{cases}\n\\end{{cases}}")
        body = " \\\\\n".join(lines + [f"&{note}" for note in self.notes()])
        return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"

    def words(self, text: str) -> str:
        if len(text) == 1 and text.isascii() and text.isalnum():
            return text
        return rf"\text{{{''.join(_TEX_ESCAPES.get(c, c) for c in _one_line(text))}}}"

    def name(self, argument: Argument) -> str:
        return self.words(argument.name)

    def number(self, number: Number) -> str:
        digits, _, exponent = super().number(number).partition("e")
        return rf"{digits} \times 10^{{{int(exponent)}}}" if exponent else digits
