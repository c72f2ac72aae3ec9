"""Whether a small file is laid out as another, which is far quicker to see than its own layout."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from basisfit.io.cells.numbers import DOUBTFUL_PATTERN, TRUTHS
from basisfit.io.text.chunks import DOS_END, HEAD_ROWS
from basisfit.io.text.records import records_in
from basisfit.io.text.shapes import Record
from basisfit.io.text.sheet import SheetTable
from basisfit.io.text.totals import LAST_ROWS, may_be_total, why_total

_NUMBER = r"[+-]?+(?:[0-9]++%(mark)s?+[0-9]*+|%(mark)s[0-9]++)(?:[eE][+-]?[0-9]+)?"


@dataclass
class Template:
    """It admits only whole rows of the `table`'s kinds, below the same header.

    Any other file is for the full reader, which alone judges it and words the messages.
    """

    table: SheetTable
    sep: str
    preamble: Sequence[str]  # The lines above the rows.
    numbers: Collection[int]  # The columns that will be read as numbers.
    quoted: Mapping[int, bool]  # For those that will be read as text, whether they are in quotes.

    @cached_property
    def decimal(self) -> str:
        cells = (cell for j in self.numbers for cell in self.table.sampled_cells(j))
        has_commas = self.sep != "," and any("," in cell for cell in cells)
        return self.table.options.decimal or ("," if has_commas else ".")

    def rows_in(self, text: str) -> str | None:
        """The lines of a file's rows, if it is like the table."""
        if self._pattern is None or (found := self._pattern.fullmatch(text)) is None:
            return None
        lines = found[1].split("\n")[:-1]
        is_sure = self._shows_decimal(lines) and not self._has_total(lines)
        return found[1] if is_sure else None

    @cached_property
    def _pattern(self) -> re.Pattern[str] | None:
        table = self.table
        pad = "" if self.sep in " \t" else " *+"
        sep = re.escape(self.sep) if self.sep != " " else r" \t"
        between = f"[{sep}]" + "++" * (self.sep == " ")
        edge = r"[ \t]*+" * (self.sep == " ")
        empty = "?" * (self.sep != " ")
        markers = [each for each in table.options.markers() if re.fullmatch(r"[\w/?-]+", each)]
        missing = f"(?i:{'|'.join(map(re.escape, markers))})"
        number = _NUMBER % {"mark": re.escape(self.decimal)}
        value = f'(?:{number}|"{number}"|{missing}|(?i:{"|".join(TRUTHS)}))'
        is_value = re.compile(f"{value}?").fullmatch
        numeric = [all(map(is_value, table.sampled_cells(j))) for j in range(table.width)]
        if (
            self.decimal == self.sep
            or not any(numeric)
            or not all(numeric[j] for j in self.numbers)
        ):
            return None

        bare = rf'[^"\n\0{DOS_END}{sep}]++'
        quoted = r'"(?:[^"\n]|"")*+"'
        words = {
            True: f"(?:{quoted}|NA|NULL)",
            False: f'(?:{bare}|(?="[^"{sep}]*+[{sep}]){quoted})',
            None: f"(?:{bare}|{quoted})",
        }

        def row(value: str) -> str:
            cells = []
            for j, holds_numbers in enumerate(numeric):
                # Quotes tell the word "NA" from a missing value, so they must be used alike.
                text = words[self.quoted.get(j)]
                cells.append(f"{pad}{value}{empty}{pad}" if holds_numbers else text + empty)
            return edge + between.join(cells) + edge + "\n"

        return re.compile(f"{self._header()}((?:(?! *#|{row(missing)}){row(value)})++)")

    def _header(self) -> str:
        """Titles may differ in their digits, as they do in a run's number or a date."""
        numbered = re.findall(r"\S*[0-9]\S*", " ".join(self.table.layout.headings))
        return "".join(
            re.escape(line)
            if self.table.layout.has_header and any(word in line for word in numbered)
            else re.sub("[0-9]+", "[0-9]+", re.escape(line))
            for line in self.preamble
        )

    def _records(self, lines: list[str], first: int = 0) -> Iterator[Record]:
        return records_in(lines, first, sep=self.sep, width=self.table.width, title="")

    def _shows_decimal(self, lines: list[str]) -> bool:
        """Each file must settle for itself whether 1,234 has a decimal mark."""
        if self.decimal in (self.table.options.decimal, self.table.usual_decimal):
            return True
        cells = (row.cells[j].strip() for row in self._records(lines) for j in self.numbers)
        marked = (cell for cell in cells if self.decimal in cell)
        doubts = (re.match(DOUBTFUL_PATTERN, cell) for cell in marked)
        return not next(doubts, None) or not all(doubts)

    def _has_total(self, lines: list[str]) -> bool:
        tail = max(len(lines) - LAST_ROWS, 1)
        ends = [*self._records(lines[:1]), *self._records(lines[tail:], tail)]
        suspects = list(filter(may_be_total, ends))
        top = list(self._records(lines[:HEAD_ROWS])) if suspects else []
        return any(why_total(record, top) for record in suspects)
