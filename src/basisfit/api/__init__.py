"""The ways in: each turns its arguments into a source of rows and joins the one path."""
