"""Spectral measures of a kernel, and the curves that they give.

Θ is the kernel that training follows, and K is the CK, the covariance of the initial outputs. A
star marks the test rows, so Θ* is the kernel between them and the training rows. Training acts on
each eigenvalue of Θ through a filter: the residual r is the share of a label that is not yet
fitted, and the gain g maps labels to dual weights (docs/formulas.md).
"""
