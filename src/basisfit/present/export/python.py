"""A Python module that needs only NumPy."""

import keyword
from typing import ClassVar
from unicodedata import is_normalized

from basisfit.bases.expression import Argument, Choice, Curve, DatePart, Equations, Lookup
from basisfit.formula.arithmetic import FUNCTIONS
from basisfit.present.export.printer import Printer, comparisons, identifiers, table_rows

_DAYS = '''
def _days(values, origin, zoned):
    """Days since the origin, from dates, datetimes, datetime64 or ISO text."""
    from datetime import datetime, timezone

    def moment(value):
        if value is None or str(value) in ("", "NaT", "nan", "<NA>"):
            return np.datetime64("NaT", "us")
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip().replace("Z", "+00:00"))
        has_zone = getattr(value, "tzinfo", None) is not None
        if zoned is not None and has_zone != zoned and not isinstance(value, np.datetime64):
            raise ValueError(f"{value} must have {'a' if zoned else 'no'} time zone, as in the fit.")
        return value.astimezone(timezone.utc).replace(tzinfo=None) if has_zone else value

    values = np.asarray(values)
    if values.dtype.kind != "M":
        moments = [moment(value) for value in values.ravel()]
        values = np.array(moments, "datetime64[us]").reshape(values.shape)
    return (values - np.datetime64(origin)) / np.timedelta64(1, "D")
'''
_CLOCK = '''
def _clock(values, zoned):
    """The times that the local clock showed, from dates, datetimes, datetime64 or ISO text."""
    from datetime import datetime

    def local(value):
        if value is None or str(value) in ("", "NaT", "nan", "<NA>"):
            return np.datetime64("NaT", "us")
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip().replace("Z", "+00:00"))
        has_zone = getattr(value, "tzinfo", None) is not None
        if zoned and not has_zone:
            raise ValueError(f"{value} must have a time zone. Give a list of datetimes, or text.")
        return value.replace(tzinfo=None) if has_zone else value

    values = np.asarray(values.to_list() if zoned and hasattr(values, "to_list") else values)
    if values.dtype.kind == "M" and not zoned:
        return values
    return np.array([local(value) for value in values.ravel()], "datetime64[us]").reshape(values.shape)
'''
_DATE_PARTS = {
    "hour": '({}.astype("datetime64[h]").astype(np.int64) % 24.0)',
    "weekday": '(({}.astype("datetime64[D]").astype(np.int64) + 3) % 7.0)',
    "month": '({}.astype("datetime64[M]").astype(np.int64) % 12.0 + 1.0)',
}
_CODES = '''
def _codes(values, levels, words=()):
    """Each value's place among the levels; NaN where it is missing."""
    from unicodedata import normalize

    def plain(word):
        return " ".join(normalize("NFKC", word).casefold().rstrip(".").split())

    places = {level: place for place, level in enumerate(levels)}
    spellings = {plain(levels[place]): levels[place] for place in words}

    def code(value):
        level = normalize("NFC", str(value)).strip()
        if value is None or level in ("", "<NA>") or value != value:
            return np.nan
        if not isinstance(levels[0], str):
            level = int(level) if level.isdecimal() else float(value)
        elif level not in places:
            level = spellings.get(plain(level))
        if level not in places:
            raise ValueError(f"The fit never saw the level {value!r}. Its levels are {levels}.")
        return places[level]

    values = np.asarray(values, object)
    return np.array([code(value) for value in values.ravel()], float).reshape(values.shape)
'''
_SPLINE = '''
def _spline(x, pieces):
    """Each row is a piece: where it starts, then its coefficients from the lowest power."""
    rows = pieces[np.searchsorted(pieces[1:, 0], x, side="right")]
    value = 0.0
    for column in range(pieces.shape[1] - 1, 0, -1):
        value = value * (x - rows[..., 0]) + rows[..., column]
    return value
'''


class Python(Printer):
    power = "{} ** {}"
    functions: ClassVar[dict[str, str]] = {
        **{name: f"np.{name}({{}})" for name in FUNCTIONS},
        **comparisons("np.where({} OP {}, 1.0, 0.0)"),
        "min": "np.minimum({}, {})",
        "max": "np.maximum({}, {})",
        "sigmoid": "(1.0 / (1.0 + np.exp(np.minimum(-({}), 700.0))))",
        "remainder": "np.fmod({}, {})",
        "modulo": "np.mod({}, {})",
    }

    def __init__(self, equations: Equations) -> None:
        super().__init__(equations)
        names = identifiers(
            (argument.name for argument in equations.arguments),
            lambda name: keyword.iskeyword(name) or name == "np",
            lambda name: name.isidentifier() and is_normalized("NFKC", name),
        )
        self.names = dict(zip(equations.arguments, names, strict=True))

    def document(self) -> str:
        arguments = self.equations.arguments
        targets = self.equations.targets
        inputs = [pair for argument in arguments for pair in self._conversions(argument)]
        body = [
            f"# {name} is the column {each.name!r}."
            for each, name in self.names.items()
            if name != each.name
        ]
        body += [
            f"_clock_of_{name} = _clock({name}, zoned={bool(each.zoned)})"
            for each, name in self.names.items()
            if each.clock
        ]
        body += [f"{name} = {value}" for name, value in inputs]
        body.append("_missing = np.False_")
        body += [f"_missing = _missing | np.isnan({name})" for name, _ in inputs]
        results = []
        for number, (target, expression) in enumerate(targets.items(), 1):
            terms = (f"    {term}" for term in self.summands(expression))
            body += [f"_y{number} = (  # {target!r}", *terms, ")"]
            results.append(f"np.where(_missing, np.nan, _y{number})")
        several = f"np.stack([{', '.join(results)}], axis=-1)"
        body.append(f"return {several if len(results) > 1 else results[0] + '[()]'}")
        parts = [
            "import numpy as np",
            f"def predict({', '.join(self.names.values())}):\n    " + "\n    ".join(body),
            _DAYS * any(argument.kind == "date" or argument.moments for argument in arguments),
            _CLOCK * any(argument.clock for argument in arguments),
            _CODES * any(argument.levels for argument in arguments),
            _SPLINE * bool(self.curves),
        ]
        for number, curve in enumerate(self.curves, 1):
            rows = "".join(f"    [{row}],\n" for row in table_rows(curve))
            parts.append(f"_PIECES_{number} = np.array([\n{rows}])")
        return "\n\n\n".join(part.strip() for part in parts if part)

    def argument(self, argument: Argument) -> str:
        return self.names[argument]

    def lookup(self, lookup: Lookup) -> str:
        code = self._code(lookup.argument)
        levels = lookup.argument.levels
        tests = ", ".join(f"{code} == {levels.index(level)}" for level, _ in lookup.branches)
        return f"np.select([{tests}], [{', '.join(self.show(b) for _, b in lookup.branches)}])"

    def date_part(self, part: DatePart) -> str:
        return _DATE_PARTS[part.function].format(f"_clock_of_{self.names[part.argument]}")

    def choice(self, choice: Choice) -> str:
        values = [value for value, _ in choice.branches]
        tests = f"list(np.equal.outer({values}, {self.show(choice.operand)}))"
        return (
            f"np.select({tests}, [{', '.join(self.show(b) for _, b in choice.branches)}], np.nan)"
        )

    def curve(self, curve: Curve) -> str:
        return f"_spline({self.show(curve.operand)}, _PIECES_{self.numbered(curve)})"

    def _code(self, argument: Argument) -> str:
        return f"_level_of_{self.names[argument]}"

    def _conversions(self, argument: Argument) -> list[tuple[str, str]]:
        name = self.names[argument]
        pairs = []
        if argument.moments:
            days = f"_days({name}, '1970-01-01', zoned=None)"
            levels = ", ".join(str(argument.milliseconds(level)) for level in argument.levels)
            pairs.append((self._code(argument), f"_codes(np.round({days} * 864e5), [{levels}])"))
        elif argument.levels:
            levels = ", ".join(map(repr if argument.is_text else str, argument.levels))
            words = [i for i, level in enumerate(argument.levels) if level in argument.words]
            loosely = f", words={words}" * bool(words)
            pairs.append((self._code(argument), f"_codes({name}, [{levels}]{loosely})"))
        if argument.kind == "date":
            origin = self.equations.origin
            pairs.append((name, f"_days({name}, '{origin}', zoned={bool(argument.zoned)})"))
        elif argument.kind:
            pairs.append((name, f"np.asarray({name}, np.float64)"))
        return pairs
