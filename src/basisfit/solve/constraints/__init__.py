"""Shapes, fixed points and bounds, imposed on any solution from its summary alone."""
