"""Quantile regression, at the exact minimum of the check loss."""
