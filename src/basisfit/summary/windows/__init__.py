"""The summaries of many windows at once, by merging alone."""
