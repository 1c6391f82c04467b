"""Immutable descriptions of networks, data, training schedules and results."""
