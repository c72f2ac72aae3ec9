"""From a fit to a decision: tests, robust errors, diagnostics and calibration."""
