"""Curves on described data with no samples, by random matrix theory. docs/formulas.md derives them.

layers, data → features → fixed point at each complex ridge → pairs of ridges → contour → Curve
"""
