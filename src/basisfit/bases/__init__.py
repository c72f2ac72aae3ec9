"""Basis functions: immutable values that say which columns a model has."""

# Defining a basis registers it. A model file may name these two, which the package does not export.
from basisfit.bases.category import Category
from basisfit.bases.interaction import Interaction

__all__ = ["Category", "Interaction"]
