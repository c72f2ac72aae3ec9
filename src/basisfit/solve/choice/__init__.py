"""Automatic choice of degrees, counts and penalties."""
