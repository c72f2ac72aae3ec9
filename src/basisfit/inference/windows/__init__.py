"""Least squares in each window, stacked along a first axis."""
