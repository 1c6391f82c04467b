"""The conjugate and tangent kernels of data, as matrices and as operators."""
