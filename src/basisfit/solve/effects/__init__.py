"""Fixed effects and random intercepts: one structure, in which random levels have a ridge."""
