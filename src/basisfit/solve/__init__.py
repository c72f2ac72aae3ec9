"""From a summary to coefficients and their uncertainty, at a cost free of the number of rows."""
