"""Models and accumulators as versioned JSON that holds no rows and nothing executable."""
