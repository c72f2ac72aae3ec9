"""Basis functions: immutable values that say which columns a model has."""
