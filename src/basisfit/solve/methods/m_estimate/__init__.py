"""Huber's M-estimate and the MM-estimate."""
