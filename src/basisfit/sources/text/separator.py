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
        if line.strip(" \t\r\n,;|\x1a") and not re.match(r" *#(?![0-9])", line)
    ]
    rows = [re.sub(" +", " ", re.sub(r'"[^"]*"', "text", row)).strip(" \n") for row in rows]
    later = [_SPACE_IN_TIME.sub("T", row) for row in rows[len(rows) // 2 :][-20:]]
    if not rows:
        return ","
    first = next(
        (i for i, row in enumerate(rows) if re.search(r"(^|[ ,;\t|])[+-]?\.?\d", row) and i), 0
    )
    header = rows[first - 1] if first else ","  # The line above the first numbers.
    if not any(re.search(r"[;\t|]|(?<!\d),|,(?!\d)|,\S*,", row) for row in later):
        # Commas between digits are decimal marks if a header without any has a word for each cell.
        counts = {row.count(" ") for row in later}
        spaced_numbers = all(" " in row and _COMMA_NUMBERS.fullmatch(row) for row in later)
        if spaced_numbers or (
            "," not in header and {header.count(" ")} == counts and not _LONE_NUMBER.search(header)
        ):
            if counts == {0} and all(map(_COMMA_NUMBERS.fullmatch, later)):
                return ";"
            if counts != {0} and any(map(_LONE_NUMBER.search, later)):
                return " "
    marks = [mark for mark in ",;\t|" if sum(mark in row for row in later) * 2 > len(later)]
    marks = [mark for mark in marks if mark in header or not first] or marks
    if len(marks) > 1:
        from clevercsv import Detector

        dialect = Detector().detect("\n".join(later) + "\n", delimiters=marks)
        return dialect.delimiter if dialect and dialect.delimiter in marks else marks[-1]
    if marks:
        return marks[0]
    spaced = sum(" " in row and bool(_LONE_NUMBER.search(row)) for row in later) * 2 > len(later)
    return " " if spaced else ","
