"""Deterministic limits on the Gaussian mixture."""
