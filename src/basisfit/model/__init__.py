"""A basis turned into well-conditioned working columns, and the way back to the user's columns."""
