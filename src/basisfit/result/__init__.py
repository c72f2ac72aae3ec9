"""A solution as users meet it: statistics, predictions and the printed table."""
