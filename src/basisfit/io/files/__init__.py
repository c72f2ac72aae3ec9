"""Paths as tables: which files they stand for, and the format of each."""
