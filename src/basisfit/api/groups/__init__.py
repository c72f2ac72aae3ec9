"""`lm_by`'s way along the one path, and what it returns."""
