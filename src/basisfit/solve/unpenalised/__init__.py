"""Plain least squares from a summary: its rank, its solution and its last digits."""
