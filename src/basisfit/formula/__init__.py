"""Formulas: text to a basis, and a table's columns to that basis's inputs. Nothing is run as Python."""

from typing import TYPE_CHECKING, TypeGuard

from basisfit.io.reader import Reader

if TYPE_CHECKING:
    from basisfit.formula.reader import FormulaReader


def has_formula(reader: Reader) -> "TypeGuard[FormulaReader]":
    """As `isinstance`, without loading the parser for a fit to arrays."""
    return reader.formula is not None
