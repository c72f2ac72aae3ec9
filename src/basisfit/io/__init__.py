"""Where rows come from: arrays, frames and files."""

from basisfit.io import forks  # noqa: F401  Its hooks must be in place before any fork.
