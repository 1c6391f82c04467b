"""The kernel regression problem that the solvers take, and its groups of test rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from widelimit._backends import Backend
from widelimit._descriptions.descent import DescentOptions
from widelimit._kernels.kernel import Kernel
from widelimit._runtime.memory import accounting
from widelimit._types import Array

DEFAULT_RTOL = 1e-5
GROUP_ROWS = 2048  # the most test rows in a group, unless there are more training rows than this


@dataclass(eq=False)
class Problem:
    """Kernel regression by gradient descent. Targets have a column for each output."""

    ck: Kernel  # the covariance of the initial outputs, on the training rows
    ntk: Kernel  # the kernel that training follows
    targets: Array
    X_test: Array | None
    test_targets: Array | None
    classification: bool
    descent: DescentOptions
    wanted_rtol: float | None  # as the caller gave it, or None for the default
    seed: int | None
    halves: Array | None = None  # +1 or −1 for each test row that has a target

    def __post_init__(self) -> None:
        """Allocate the kernels' tables of rows now, so that the solvers see what memory is left."""
        row_bytes = self.ntk.samples.row_bytes
        few = (
            self.m <= self.usual_group_size and self.m * row_bytes <= self.backend.memory().free / 4
        )
        if few and self.cross is not None:  # this kernel's table covers the training rows too
            self.cross.diagonal()
        self.ntk.diagonal()

    @property
    def rtol(self) -> float:
        return self.wanted_rtol or DEFAULT_RTOL

    @property
    def usual_group_size(self) -> int:
        return max(self.n, GROUP_ROWS)

    @property
    def backend(self) -> Backend:
        return self.ntk.backend

    @property
    def n(self) -> int:
        return len(self.targets)

    @property
    def m(self) -> int:
        return 0 if self.X_test is None else len(self.X_test)

    @property
    def outputs(self) -> int:
        return int(self.targets.shape[1])

    @cached_property
    def whole_ck(self) -> Kernel:
        """The CK on the training rows and then the test rows."""
        return self.ck if self.X_test is None else self.ck.including(self.X_test)

    @cached_property
    def cross(self) -> Kernel | None:
        """Θ*, between the test and the training rows."""
        return None if self.X_test is None else self.ntk.cross(self.X_test)

    def group_size(self, memory: float, bytes_per_row: float, most: int | None = None) -> int:
        """How many test rows a group should have to fit in `memory` bytes, up to `most`.

        The size is then lowered so that the groups are as equal as possible.
        """
        row_bytes = self.ntk.samples.row_bytes
        size = min(most or self.usual_group_size, int(memory / (bytes_per_row + row_bytes)))
        return -(-self.m // -(-self.m // max(size, 1))) if self.m else 0

    def tested_on(self, rows: slice) -> Problem:
        """The same problem with only these test rows."""
        assert self.X_test is not None
        targets = None if self.test_targets is None else self.test_targets[rows].copy()
        halves = None if self.halves is None else self.halves[rows].copy()
        subproblem = replace(self, X_test=self.X_test[rows], test_targets=targets, halves=halves)
        assert subproblem.cross is not None
        subproblem.cross.diagonal()
        return subproblem

    def group_rows(self, size: int) -> list[slice]:
        """The test rows of each group. They are strided, so that each group is typical of all."""
        count = -(-self.m // size) if self.m else 1
        return [slice(first, None, count) for first in range(count)]

    def groups(self, size: int) -> Iterator[Problem]:
        """The problem with each group of its test rows in turn."""
        if size >= self.m:
            if self.cross is not None:
                self.cross.diagonal()
            yield self
            return
        for rows in self.group_rows(size):
            with accounting():
                yield self.tested_on(rows)
