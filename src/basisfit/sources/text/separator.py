"""What separates the cells of a text file."""

import re

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}

_COMMA_NUMBERS = re.compile(r"[+-]?\d+(,\d+)?( [+-]?\d+(,\d+)?)*")
_SPACE_IN_TIME = re.compile(r"(?<=\d) (?=\d{1,2}:\d\d|[AP]M\b)")
_LONE_NUMBER = re.compile(r"(^| )[+-]?\.?\d[\d.eE+-]*( |$)")


def find_separator(lines: list[str]) -> str:
    """Judged on later lines, which are past any title."""
    rows = [
        line
        for line in lines[:400]
        if line.strip(" \t\r\n,;|") and not line.lstrip().startswith("#")
    ]
    rows = [re.sub(" +", " ", re.sub(r'"[^"]*"', "text", row)).strip(" \n") for row in rows]
    later = [_SPACE_IN_TIME.sub("T", row) for row in rows[len(rows) // 2 :][-20:]]
    if not rows:
        return ","
    if all(map(_COMMA_NUMBERS.fullmatch, later)):
        # Commas between digits are decimal marks if the header has none, or spaces part the numbers.
        header = next((row for row in reversed(rows) if not _COMMA_NUMBERS.fullmatch(row)), ",")
        if all(" " in row for row in later):
            return " "
        if "," not in header and " " not in header and all(row.count(",") < 2 for row in later):
            return ";"
    marks = [mark for mark in ",;\t|" if sum(mark in row for row in later) * 2 > len(later)]
    if len(marks) > 1:
        from clevercsv import Detector

        dialect = Detector().detect("\n".join(later) + "\n", delimiters=marks)
        return dialect.delimiter if dialect and dialect.delimiter in marks else marks[-1]
    if marks:
        return marks[0]
    spaced = sum(" " in row and bool(_LONE_NUMBER.search(row)) for row in later) * 2 > len(later)
    return " " if spaced else ","
