"""Plain-text tables."""


def aligned(rows: list[list[str]]) -> list[str]:
    """Lines with the first column to the left, and a rule under the header."""
    rows = [[cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *body = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )
    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    return [header, rule, *body]
