"""Basis functions: immutable values that say which columns a model has."""

# Defining a basis registers it. A model file may name these, which the package does not export.
from basisfit.bases.by_level import ByLevel
from basisfit.bases.category import Category
from basisfit.bases.cyclic import Cyclic
from basisfit.bases.interaction import Interaction

__all__ = ["ByLevel", "Category", "Cyclic", "Interaction"]
