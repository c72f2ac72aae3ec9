"""One SQL expression. Only dates differ between the dialects."""

from collections.abc import Iterable
from typing import ClassVar, get_args

from basisfit.bases.expression import (
    Argument,
    Choice,
    Curve,
    DatePart,
    Equations,
    Expression,
    Lookup,
    Number,
)
from basisfit.errors import BasisfitError
from basisfit.present.export.printer import Printer, comparisons, polynomials
from basisfit.present.options import Dialect

DIALECTS = get_args(Dialect)
_DATE_PARTS = {
    "sqlite": {
        "hour": "strftime('%H', {})",
        "weekday": "(strftime('%w', {}) + 6) % 7",
        "month": "strftime('%m', {})",
    },
    "duckdb": {"hour": "hour({})", "weekday": "isodow({}) - 1", "month": "month({})"},
}


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _level(argument: Argument, level: str) -> str:
    if argument.moments:
        return str(argument.milliseconds(level))
    if argument.is_flag:
        return "'true', '1'" if level.lower() == "true" else "'false', '0'"
    return _quoted(level, "'") if argument.is_text else level


def _as_double(argument: Argument) -> bool:
    """Numeric levels may be held as text, such as 01. A double would merge very long ones."""
    exact = argument.numeric_levels and all(abs(float(each)) < 2**53 for each in argument.levels)
    return bool(argument.levels) and exact


def _among_words(text: str, argument: Argument, levels: tuple[str, ...]) -> str:
    """The database lowers both sides, as SQLite lowers only ASCII."""
    words = (_level(argument, each.rstrip(".")) for each in levels if each in argument.words)
    test = f"lower(rtrim({text}, '.')) IN ({', '.join(f'lower({word})' for word in words)})"
    codes = [_level(argument, each) for each in levels if each not in argument.words]
    return f"({test} OR {text} IN ({', '.join(codes)}))" if codes else test


def _check_names(names: Iterable[str]) -> None:
    first: dict[bytes, str] = {}
    for name in names:
        if (other := first.setdefault(name.encode().lower(), name)) != name:
            raise BasisfitError(
                f"SQL ignores case, so it takes {other!r} and {name!r} for one column. "
                "Rename one and fit again, or export it as python, c or excel."
            )


class Sql(Printer):
    functions: ClassVar[dict[str, str]] = {
        **comparisons("CAST({} OP {} AS DOUBLE)", equal="=", unequal="<>"),
        "log": "ln({})",
        # The quotient cancels the rounding of 1 + x.
        "log1p": "CASE WHEN 1e0 + ({0}) = 1e0 THEN {0} "
        "ELSE ln(1e0 + ({0})) * (({0}) / ((1e0 + ({0})) - 1e0)) END",
        # least() and greatest() would pass over a NULL.
        "min": "CASE WHEN {0} <= {1} THEN {0} WHEN {0} > {1} THEN {1} END",
        "max": "CASE WHEN {0} >= {1} THEN {0} WHEN {0} < {1} THEN {1} END",
        "sigmoid": "(1e0 / (1e0 + exp(CASE WHEN {0} < -7e2 THEN 7e2 ELSE -({0}) END)))",
        "remainder": "mod({}, {})",
        "modulo": "mod(mod({0}, {1}) + {1}, {1})",
    }

    def __init__(self, equations: Equations, dialect: str) -> None:
        super().__init__(equations)
        self.dialect = dialect
        _check_names(argument.name for argument in equations.arguments)
        _check_names(equations.targets)

    def document(self) -> str:
        targets = self.equations.targets
        return ",\n".join(
            self._guarded(expression) + (" AS " + _quoted(target, '"')) * (len(targets) > 1)
            for target, expression in targets.items()
        )

    def number(self, number: Number) -> str:
        text = repr(number.value)
        return text if "e" in text else f"{text}e0"  # DuckDB takes 0.1 for a decimal.

    def argument(self, argument: Argument) -> str:
        name = _quoted(argument.name, '"')
        origin = self.equations.origin_seconds
        if argument.kind != "date":
            return f"CAST({name} AS DOUBLE)"  # Integers would divide and overflow as integers.
        if self.dialect == "duckdb":
            time = f"CAST({name} AS TIMESTAMP{'TZ' * argument.zoned})"
            return f"((epoch_us({time}) - {origin * 10**6}) / 864e8)"
        # julianday() is good to only 40 microseconds.
        fraction = f"(strftime('%f', {name}) - strftime('%S', {name}))"
        return f"((strftime('%s', {name}) - {origin} + {fraction}) / 864e2)"

    def lookup(self, lookup: Lookup) -> str:
        branches = [(self._among(lookup.argument, level), b) for level, b in lookup.branches]
        return self._case(branches, Number(0.0))

    def date_part(self, part: DatePart) -> str:
        time = _quoted(part.argument.name, '"')
        if part.argument.zoned:  # As far as the minutes, its text is the local time.
            time = f"substr(CAST({time} AS TEXT), 1, 16) || ':00'"
        if self.dialect == "duckdb":
            time = f"CAST({time} AS TIMESTAMP)"
        return f"CAST({_DATE_PARTS[self.dialect][part.function].format(time)} AS DOUBLE)"

    def choice(self, choice: Choice) -> str:
        whens = (f"\n    WHEN {value} THEN {self.show(each)}" for value, each in choice.branches)
        return f"CASE {self.show(choice.operand)}{''.join(whens)} END"

    def curve(self, curve: Curve) -> str:
        x = self.show(curve.operand)
        *pieces, last = polynomials(curve, curve.operand)
        tests = [f"{x} < {self.show(Number(at))}" for at in curve.breaks]
        return self._case(list(zip(tests, pieces, strict=True)), last)

    def _case(self, branches: list[tuple[str, Expression]], otherwise: Expression) -> str:
        whens = "".join(f"\n    WHEN {test} THEN {self.show(value)}" for test, value in branches)
        return f"CASE{whens}\n    ELSE {self.show(otherwise)} END"

    def _among(self, argument: Argument, *levels: str) -> str:
        name = _quoted(argument.name, '"')
        if argument.moments and self.dialect == "duckdb":
            # A cast to TIMESTAMP drops an offset, and one to TIMESTAMPTZ assumes the local zone.
            zoned = f"regexp_matches(CAST({name} AS TEXT), ':.*[-+Z]')"
            utc, plain = (f"epoch_ms(CAST({name} AS TIMESTAMP{tz}))" for tz in ("TZ", ""))
            name = f"CASE WHEN {zoned} THEN {utc} ELSE {plain} END"
        elif argument.moments:
            name = f"round((julianday({name}) - 2440587.5) * 864e5)"
        elif _as_double(argument):
            name = f"CAST({name} AS DOUBLE)"
        elif argument.is_text:
            name = f"{'lower' if argument.is_flag else 'trim'}(CAST({name} AS TEXT))"
            if not argument.is_flag and not argument.words.isdisjoint(levels):
                return _among_words(name, argument, levels)
        return f"{name} IN ({', '.join(_level(argument, level) for level in levels)})"

    def _guarded(self, expression: Expression) -> str:
        """NULL for an unseen level, or a missing value that the branch taken does not use."""
        arguments = self.equations.arguments
        value = "\n  ".join(self.summands(expression))
        if not any(each.levels for each in arguments):
            return f"({value})"
        tests = [
            self._among(each, *each.levels) if each.levels else f"{self.show(each)} IS NOT NULL"
            for each in arguments
        ]
        # SQLite casts any text to a number, but compares only numerals as numbers.
        names = (_quoted(each.name, '"') for each in arguments if _as_double(each))
        tests += [f"CAST({name} AS DOUBLE) = {name}" for name in names]
        return f"CASE WHEN {' AND '.join(tests)} THEN\n  {value}\nEND"
