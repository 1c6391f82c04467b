"""Immutable descriptions of networks, data and training."""
