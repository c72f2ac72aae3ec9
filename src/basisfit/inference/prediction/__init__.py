"""Means, scales and limits at new rows."""
