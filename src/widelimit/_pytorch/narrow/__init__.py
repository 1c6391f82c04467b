"""Narrow copies of the user's own module. docs/formulas.md has the method.

These modules import PyTorch, so they are imported only when a caller asks for a copy.
"""
