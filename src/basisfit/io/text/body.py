"""Where a table ends: at words that cannot be one of its rows, with no more rows below."""

from collections.abc import Iterator, Sequence

from basisfit.errors import BasisfitError
from basisfit.io.options import ReadOptions
from basisfit.io.text.layout import TableLayout
from basisfit.io.text.shapes import Record, shapes_of


class Body:
    """Follows the records below a header, in one or many pieces, to where the table ends."""

    def __init__(self, layout: TableLayout, options: ReadOptions, title: str) -> None:
        self.shape = layout.shape
        self.options = options
        self.title = title
        self.last_line = layout.last_line
        self.end: Record | None = None  # The first record of the trailer.
        self._first_heading = "".join(layout.headings[:1]) if layout.has_header else ""
        self._spacing = layout.spacing
        self._widest_heading = 0  # In the trailer.

    def rows(self, records: Sequence[Record]) -> Iterator[Record]:
        """Those of the table. More of its rows below a break are refused, and never cut off."""
        pairs = []  # Each record, and whether more empty lines are above it than is usual.
        for record in records:
            if not record.is_comment:
                pairs.append((record, record.line > self.last_line + self._spacing))
            self.last_line = record.last_line
        width = len(self.shape.usual)
        odd = [r for r, gap in pairs if gap or len(r.cells) != width or not any(r.cells[1:])]
        shapes = self._shapes(odd)
        for index, (record, gap) in enumerate(pairs):
            shape = shapes.get(record.line, "")
            if not self.end and shape and self._is_break(record, shape, after_gap=gap):
                self.end = record
            if self.end:
                self._check_trailer(self._shapes([each for each, _ in pairs[index:]]), self.end)
                return
            yield record

    def _is_break(self, record: Record, shape: str, *, after_gap: bool) -> bool:
        starts_anew = "w" in shape[:1] and record.cells[0].strip() == self._first_heading
        return (after_gap and starts_anew) or self.shape.is_broken_by(shape, after_gap=after_gap)

    def _shapes(self, records: Sequence[Record]) -> dict[int, str]:
        shapes = shapes_of([record.cells for record in records], self.options) if records else []
        return {record.line: shape for record, shape in zip(records, shapes, strict=True)}

    def _check_trailer(self, shapes: dict[int, str], end: Record) -> None:
        """Rows are another table's only if they are wider, and under a heading of their own."""
        for line, shape in shapes.items():
            width = len(shape.rstrip())
            # A row may lack any cell but its first. Numbers after an empty cell head a matrix.
            if line == end.line or not self.shape.fits(shape[0] + shape[1:].replace(" ", "m")):
                self._widest_heading = max(self._widest_heading, width)
            elif width <= len(self.shape.usual) or width > self._widest_heading + 1:
                raise BasisfitError(
                    f"Line {end.line} of {self.title}, {end}, breaks the table, whose rows go on at "
                    f"line {line}. Remove what lies between, or keep one table in the file."
                )
