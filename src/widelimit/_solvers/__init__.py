"""Spectral measures of a kernel, and the curves that they give."""
