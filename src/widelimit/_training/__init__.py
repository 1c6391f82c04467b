"""Gradient descent on real, finite networks."""
