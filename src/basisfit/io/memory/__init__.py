"""Data that the program already holds: arrays, series and frames."""
