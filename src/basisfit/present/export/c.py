"""A C99 function that needs only math.h and string.h."""

import re
from typing import ClassVar

from basisfit.bases.expression import Argument, Choice, Curve, DatePart, Equations, Lookup
from basisfit.present.export.printer import Printer, comparisons, identifiers, table_rows

# Keywords, the functions that the code calls, and macros, which are mostly in capitals.
_RESERVED = re.compile(
    "alignas|alignof|asm|auto|bool|break|case|char|const|constexpr|continue|default|do|double|else|"
    "enum|extern|false|float|for|goto|if|inline|int|long|nullptr|register|restrict|return|short|"
    "signed|sizeof|static|static_assert|struct|switch|thread_local|true|typedef|typeof|"
    "typeof_unqual|union|unsigned|void|volatile|while|"
    "cos|exp|fabs|fmin|fmod|isnan|log|log10|pow|sin|sqrt|strcmp|same_word|spline_at|pieces_[0-9]+|"
    "floor|fmax|log1p|log2|tanh|hour_of|weekday_of|month_of|"
    r"errno|i386|linux|math_errhandling|unix|M_\w+|[A-Z][A-Z0-9_]{2,}"
)
_SPLINE = """\
/* Each row is a piece: where it starts, then its coefficients from the lowest power. */
static double spline_at(double x, const double *pieces, int rows, int columns)
{
    double value = 0.0;
    for (; rows > 1 && x >= pieces[columns]; rows--)
        pieces += columns;
    while (--columns)
        value = value * (x - pieces[0]) + pieces[columns];
    return value;
}"""
_SAME_WORD = """\
/* Whether the text spells the word, but for the case of ASCII letters and final dots. */
static int same_word(const char *text, const char *word)
{
    for (; *word; text++, word++)
        if ((*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text) != *word)
            return 0;
    while (*text == '.')
        text++;
    return !*text;
}"""

# Each takes the seconds since 1970 on the local clock.
_DATE_PARTS = {
    "hour": """\
static double hour_of(double seconds)
{
    return floor(seconds / 3600.0) - 24.0 * floor(seconds / 86400.0);
}""",
    "weekday": """\
/* Monday is 0. */
static double weekday_of(double seconds)
{
    double days = floor(seconds / 86400.0) + 3.0;
    return days - 7.0 * floor(days / 7.0);
}""",
    "month": """\
/* Years are counted from March, so that a leap day comes last. */
static double month_of(double seconds)
{
    double days = floor(seconds / 86400.0) + 719468.0;
    double of_century = floor(fmod(4.0 * days + 3.0, 146097.0) / 4.0);
    double of_year = floor(fmod(4.0 * of_century + 3.0, 1461.0) / 4.0);
    return fmod(floor((5.0 * of_year + 2.0) / 153.0) + 2.0, 12.0) + 1.0;
}""",
}


def c_string(text: str) -> str:
    """UTF-8, with nothing that could end a string or a comment, or start a trigraph."""
    spelled = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?*' else f"\\{byte:03o}"
        for byte in text.encode()
    )
    return f'"{"".join(spelled)}"'


class C(Printer):
    functions: ClassVar[dict[str, str]] = {
        "abs": "fabs({})",
        **comparisons("({} OP {} ? 1.0 : 0.0)"),
        "min": "fmin({}, {})",
        "max": "fmax({}, {})",
        "power": "pow({}, {})",
        "sigmoid": "(1.0 / (1.0 + exp(fmin(-({}), 700.0))))",
        "remainder": "fmod({}, {})",
        "modulo": "fmod(fmod({0}, {1}) + {1}, {1})",
    }

    def __init__(self, equations: Equations) -> None:
        super().__init__(equations)
        names = identifiers(
            (argument.name for argument in equations.arguments),
            lambda name: bool(_RESERVED.fullmatch(name)),
        )
        self.names = dict(zip(equations.arguments, names, strict=True))
        self.date_parts: dict[str, str] = {}  # The definitions of those that are used.

    def document(self) -> str:
        targets = list(self.equations.targets)
        names = [f"predict_{target}" for target in targets] if len(targets) > 1 else ["predict"]
        functions = list(map(self._function, identifiers(names, lambda _: False), targets))
        parts = ["#include <math.h>\n#include <string.h>", *[_SPLINE] * bool(self.curves)]
        parts += self.date_parts.values()
        parts += [_SAME_WORD] * any(argument.words for argument in self.names)
        for number, curve in enumerate(self.curves, 1):
            rows = "".join(f"    {row},\n" for row in table_rows(curve))
            parts.append(f"static const double pieces_{number}[] = {{\n{rows}}};")
        return "\n\n".join(parts + functions)

    def argument(self, argument: Argument) -> str:
        name = self.names[argument]
        if argument.kind == "date":
            return f"(({name} - {self.equations.origin_seconds}.0) / 86400.0)"
        return name

    def lookup(self, lookup: Lookup) -> str:
        choices = (
            f"{self._has(lookup.argument, level)} ? {self.show(branch)}\n            : "
            for level, branch in lookup.branches
        )
        return f"({''.join(choices)}0.0)"

    def date_part(self, part: DatePart) -> str:
        self.date_parts[part.function] = _DATE_PARTS[part.function]
        seconds = self.names[part.argument]
        if hours := part.argument.utc_offset:
            seconds += f" + 3600.0 * {self.names[hours]}"
        return f"{part.function}_of({seconds})"

    def choice(self, choice: Choice) -> str:
        operand = self.show(choice.operand)
        choices = (
            f"{operand} == {value} ? {self.show(branch)}\n            : "
            for value, branch in choice.branches
        )
        return f"({''.join(choices)}NAN)"

    def curve(self, curve: Curve) -> str:
        shape = f"{len(curve.pieces)}, {len(curve.pieces[1].coefficients) + 1}"
        return f"spline_at({self.show(curve.operand)}, pieces_{self.numbered(curve)}, {shape})"

    def _has(self, argument: Argument, level: str) -> str:
        name = self.names[argument]
        if level in argument.words:
            word = level.rstrip(".").encode().lower().decode()
            return f"same_word({name}, {c_string(word)})"
        return (
            f"!strcmp({name}, {c_string(level)})"
            if argument.is_text
            else f"{name} == {float(level)}"
        )

    def _function(self, function: str, target: str) -> str:
        notes = [f"/* Predicts {c_string(target)}; NAN for a missing value or an unseen level."]
        parameters = []
        guards = []
        for argument, name in self.names.items():
            unit = ", in seconds since 1970-01-01" + " UTC" * argument.zoned
            form = unit * (argument.kind == "date")
            if argument.moments:
                form = f", as text such as {c_string(argument.levels[-1])}"
            notes.append(f" * {name}: the column {c_string(argument.name)}{form}")
            parameters.append(f"const char *{name}" if argument.is_text else f"double {name}")
            fault = f"!{name}" if argument.is_text else f"isnan({name})"
            if argument.levels:
                fault += (
                    f" || !({' || '.join(self._has(argument, each) for each in argument.levels)})"
                )
            guards.append(f"    if ({fault})\n        return NAN;")
        value = "\n        ".join(self.summands(self.equations.targets[target]))
        signature = f"double {function}({', '.join(parameters) or 'void'})"
        return "\n".join([*notes, " */", signature, "{", *guards, f"    return {value};", "}"])
