"""Solvers for a whole stack. Each keeps only the groups that it answers as a single fit would."""
