"""What can be asked of a fit. Each answer is a linear function of its working coefficients."""
