"""`lm_rolling`'s way along the one path, and what it returns."""
