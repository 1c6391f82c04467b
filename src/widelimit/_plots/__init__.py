"""Plots. matplotlib is imported when the first one is drawn."""
