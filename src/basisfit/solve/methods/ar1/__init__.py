"""Noise that is correlated over time, as a first-order autoregression."""
