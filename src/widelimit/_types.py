"""Names for the kinds of array that the package passes around."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DeviceArray: TypeAlias = Any  # of the back end in use: NumPy's or CuPy's
Rows: TypeAlias = Any  # samples on the host, as an array or as one of SciPy's CSR matrices
