"""Formulas: text to a basis, and a table's columns to that basis's inputs. Nothing is run as Python."""
