"""What separates the cells of a text file."""

import re

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}

_COMMA_NUMBERS = re.compile(r"[+-]?\d+(,\d+)?( [+-]?\d+(,\d+)?)*")
_SPACE_IN_TIME = re.compile(r"(?<=\d) (?=\d{1,2}:\d\d|[AP]M\b)")
_LONE_NUMBER = re.compile(r"(^| )[+-]?\.?\d[\d.,eE+-]*( |$)")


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
    if not any(re.search(r"[;\t|]|(?<!\d),|,(?!\d)", row) for row in later):
        # Commas between digits are decimal marks if a header without any has a word for each cell.
        counts = {row.count(" ") for row in later}
        headers = (row for row in rows if not re.search(r"(^| )[+-]?\d|,", row))
        spaced_numbers = all(" " in row and _COMMA_NUMBERS.fullmatch(row) for row in later)
        if spaced_numbers or (
            any({row.count(" ")} == counts for row in headers)
            and not any(re.search(r",\S*,", row) for row in later)
        ):
            return ";" if counts == {0} else " " if any(map(_LONE_NUMBER.search, later)) else ","
    marks = [mark for mark in ",;\t|" if sum(mark in row for row in later) * 2 > len(later)]
    if len(marks) > 1:
        from clevercsv import Detector

        dialect = Detector().detect("\n".join(later) + "\n", delimiters=marks)
        return dialect.delimiter if dialect and dialect.delimiter in marks else marks[-1]
    if marks:
        return marks[0]
    spaced = sum(" " in row and bool(_LONE_NUMBER.search(row)) for row in later) * 2 > len(later)
    return " " if spaced else ","
