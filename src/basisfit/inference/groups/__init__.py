"""Fitted models by group, stacked along a first axis."""
