"""Kernel regression: fits, leave-one-out errors, calibration and the Gaussian process."""

from widelimit._solvers.regression.model import KernelRegression

__all__ = ["KernelRegression"]  # pickles of the first release look for it here
