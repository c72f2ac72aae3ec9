"""What a penalty measures, and the fit at given strengths: ridge, smooths and the lasso."""
