"""One fit for each group: the same summary and merge, stacked along a first axis."""
