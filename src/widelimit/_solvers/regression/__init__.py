"""Kernel regression: fits, leave-one-out errors, calibration and the Gaussian process."""
