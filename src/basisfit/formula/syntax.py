"""The grammar. One tree serves both terms and arithmetic; its place decides the meaning."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from basisfit.errors import BasisfitError

MAX_LENGTH = 100_000
MAX_DEPTH = 50
_SHOWN_BEFORE = 50  # Characters of the formula that an error shows around the fault.
_SHOWN_AFTER = 40

_GRAMMAR = r"""
    formula: sum "~" absorbed
    ?absorbed: sum (BAR sum)?
    random: "(" sum BAR sum ")"
    ?sum: product (ADD product)*
    ?product: colon (MULTIPLY colon)*
    ?colon: signed (COLON signed)*
    ?signed: ADD signed | power
    ?power: atom (POWER signed)?
    ?atom: NUMBER | NAME | QUOTED | STRING | DOT | call | list | random | "(" comparison ")"
    list: OPEN (sum ("," sum)*)? "]"
    call: NAME "(" (argument ("," argument)*)? ")"
    ?argument: comparison | NAME "=" sum -> keyword
    ?comparison: sum (COMPARE sum)?
    COMPARE: /[<>=!]=|[<>]/
    ADD: "+" | "-"
    MULTIPLY: /\*(?!\*)/ | "/"
    POWER: "^" | "**"
    COLON: ":"
    BAR: "|"
    DOT: "."
    OPEN: "["
    NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
    NAME: /[^\W\d][\w.]*/
    QUOTED: /`([^`]|``)+`/
    STRING: /"[^"]*"|'[^']*'/
    %ignore /\s+/
"""


@dataclass(frozen=True)
class Node:
    """`kind` is a rule of the grammar, or number, name, string, dot, auto or pi.

    `text` is a leaf's value, a call's or keyword's name, or an operator for each child in turn.
    """

    kind: str
    text: str
    children: tuple["Node", ...] = ()
    source: str = field(default="", compare=False, repr=False)
    start: int = field(default=0, compare=False)

    def error(self, message: str) -> BasisfitError:
        return _error_at(self.source, self.start, message)

    def walk(self) -> tuple["Node", ...]:
        """Itself and all within it, in the order of the text."""
        return (self, *self._within) if self.children else (self,)

    @cached_property
    def _within(self) -> tuple["Node", ...]:
        return tuple(node for child in self.children for node in child.walk())

    def rewritten(self, change: Callable[["Node"], "Node"]) -> "Node":
        """With `change` applied to each node, from the leaves up."""
        children = tuple(child.rewritten(change) for child in self.children)
        return change(replace(self, children=children) if children else self)

    def is_call(self, *names: str) -> bool:
        return self.kind == "call" and self.text in names

    def inside(self, function: str) -> "Node":
        return Node("call", function, (self,), self.source, self.start)

    def __str__(self) -> str:
        """Text that parses back to this node."""
        return self._spelled

    @cached_property
    def _spelled(self) -> str:
        if self.kind == "name":
            return quoted(self.text)
        if self.kind == "string":
            return repr(self.text) if '"' in self.text else f'"{self.text}"'
        if self.kind == "call":
            return f"{self.text}({', '.join(map(str, self.children))})"
        if self.kind == "list":
            return f"[{', '.join(map(str, self.children))}]"
        if self.kind == "keyword":
            return f"{self.text}={self.children[0]}"
        if not self.children:
            return self.text
        if self.kind in ("absorbed", "random"):
            text = " | ".join(map(str, self.children))
            return f"({text})" if self.kind == "random" else text
        if self.kind == "comparison":
            sides = (f"({c})" if c.kind == self.kind else str(c) for c in self.children)
            return f" {self.text} ".join(sides)
        rank = _BINDING.index(self.kind)
        parts = [f"({c})" if c.kind in _BINDING[: rank + 1] else str(c) for c in self.children]
        if self.kind == "signed":
            return self.text + parts[0]
        gap = " " if self.kind in ("sum", "product") else ""
        rest = zip(self.text[1:], parts[1:], strict=True)
        return parts[0] + "".join(f"{gap}{operator}{gap}{part}" for operator, part in rest)


_BINDING = ("comparison", "sum", "product", "colon", "signed", "power")
_LEAVES = {"NUMBER": "number", "NAME": "name", "STRING": "string", "DOT": "dot"}


@lru_cache(maxsize=4096)
def quoted(name: str) -> str:
    """A column's name as a formula writes it."""
    plain = re.fullmatch(r"[^\W\d][\w.]*", name)
    return name if plain and name != "auto" else f"`{name.replace('`', '``')}`"


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", start=["formula", "sum"])


@lru_cache(maxsize=256)
def parse(text: str, start: str = "formula") -> Node:
    if len(text) > MAX_LENGTH:
        raise BasisfitError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
            "Write . for all other columns."
        )
    try:
        return _node(_parser().parse(text, start), text, 0)
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        if start == "formula" and "~" not in text:
            message = "A formula needs a ~ between the target and the terms, as in y ~ x."
        elif ended:
            message = "The formula ends too soon. Add the missing term or closing bracket."
        elif text[error.pos_in_stream or 0 :].startswith("|") and "I(" not in text:
            message = "This was not expected here. Write effects as y ~ x | a + b, or as + (1 | g)."
        elif text[error.pos_in_stream or 0 :].startswith(("<", ">", "==", "!=", "&", "|")):
            message = (
                "This was not expected here. A comparison goes inside I(), as in I(x > 1). For both "
                "of two, write I((x > 1) * (x < 5)), and for either, max(x < 1, x > 5)."
            )
        else:
            message = (
                "This was not expected here. Join terms with +, and put a name that has spaces "
                "or symbols in `backticks`."
            )
        raise _error_at(text, len(text) if ended else error.pos_in_stream or 0, message) from None


def _node(tree: Tree[Token] | Token, source: str, depth: int) -> Node:
    if isinstance(tree, Token):
        start = tree.start_pos or 0
        text = str(tree)
        if tree.type == "QUOTED":
            return Node("name", text[1:-1].replace("``", "`"), (), source, start)
        kind = "auto" if text == "auto" else _LEAVES[tree.type]
        return Node(kind, text[1:-1] if kind == "string" else text, (), source, start)
    if depth > MAX_DEPTH:
        raise BasisfitError(f"The formula is nested more than {MAX_DEPTH} deep. Simplify it.")
    kind = str(tree.data)
    parts: list[Any] = tree.children
    if kind in ("call", "keyword", "signed", "list"):
        children = tuple(_node(part, source, depth + 1) for part in parts[1:])
        return Node(kind, str(parts[0]), children, source, parts[0].start_pos)
    operands = parts if kind == "formula" else parts[::2]
    children = tuple(_node(part, source, depth + 1) for part in operands)
    if kind == "comparison":
        return Node(kind, str(parts[1]), children, source, children[0].start)
    operators = "" if kind == "formula" else "".join("^" if o == "**" else o for o in parts[1::2])
    return Node(
        kind, ("+" if kind == "sum" else "*") + operators, children, source, children[0].start
    )


def _error_at(source: str, position: int, message: str) -> BasisfitError:
    first = max(position - _SHOWN_BEFORE, 0)
    shown = "".join(c if c.isprintable() else " " for c in source[first : position + _SHOWN_AFTER])
    return BasisfitError(f"{message}\n    {shown}\n    {' ' * (position - first)}^")
