"""What cells of text mean: numbers, dates, labels, or nothing."""
