"""Rows reduced to a small summary that merges with others. The whole design never exists."""
