"""Which level of a category, and which group, each row is in."""
