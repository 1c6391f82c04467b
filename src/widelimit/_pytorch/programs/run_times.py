"""What a run of any width would take, from the timings of some. It is a pure function of those."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypedDict, cast

import numpy as np

from widelimit._copies.records import Record

LEAST_GROWING_SHARE = 0.1  # of the widest's time, that is taken to grow with a wider model's size


class Timing(TypedDict):
    """The seconds of one run, or of a probe, which is a run that was stopped after a few steps.

    Attributes:
        start: What came before the first step's own work, from the call of `train`.
        step: The time of a usual step.
        total: All of it, with the build and the reports.
    """

    width: int
    build: float
    start: float
    step: float
    total: float


def timing_of(record: Record) -> Timing:
    return cast(Timing, record.checks["timing"])


def probes_of(records: Iterable[Record]) -> list[Timing]:
    return [
        probe for each in records for probe in cast(list[Timing], each.checks.get("probes", ()))
    ]


def one_off_seconds(record: Record) -> float:
    """Return the start-up that a forecast's first call of `train` paid, and later ones did not."""
    starts = [each["start"] for each in (*probes_of([record]), timing_of(record))]
    return starts[0] - min(starts)


class RunTimes:
    """Times by width. Each is overhead, which no width changes, plus work that follows the size.

    Args:
        sizes: By width, the number of weights.
        records: Of runs that were timed. Those that failed are used only if all did.
        probes: Beside those that the records hold.
    """

    def __init__(
        self,
        sizes: Mapping[int, int],
        records: Sequence[Record] = (),
        probes: Sequence[Timing] = (),
    ) -> None:
        self._sizes = sizes
        self._whole = [each for each in records if not each.failure] or list(records)
        timings = [*probes, *probes_of(records), *map(timing_of, self._whole)]
        self._timings = [each for each in timings if each["step"] and each["width"] in sizes]

    def __bool__(self) -> bool:
        return bool(self._timings)

    def _at(self, width: int, part: Literal["build", "step"]) -> float:
        """Interpolate in the model's size, and go on beyond the widest at the last slope."""
        by_size = defaultdict(list)
        for each in self._timings:
            by_size[self._sizes[each["width"]]].append(each[part])
        sizes = sorted(by_size)
        times = [statistics.median_low(by_size[size]) for size in sizes]
        times = np.minimum.accumulate(times[::-1])[::-1].tolist()  # noise only ever adds time
        beyond = self._sizes[width] - sizes[-1]
        if beyond <= 0:
            return float(np.interp(self._sizes[width], sizes, times))
        near_size, near_time = (sizes[-2], times[-2]) if len(sizes) > 1 else (0, 0.0)
        rise = max(times[-1] - near_time, LEAST_GROWING_SHARE * times[-1])
        return float(times[-1] + beyond * rise / (sizes[-1] - near_size))

    def step(self, width: int) -> float:
        return self._at(width, "step")

    def _parts(self, width: int) -> tuple[float, float]:
        """Return the seconds of a width's whole runs: in their steps, and in all the rest."""
        parts = []
        for record in self._whole:
            if record.width == width:
                own = timing_of(record)
                steps = cast(int, record.checks["steps"]) * own["step"]
                parts.append((steps, own["total"] - own["build"] - own["start"] - steps))
        return statistics.median(x for x, _ in parts), statistics.median(y for _, y in parts)

    def whole_run(self, width: int) -> float:
        """Estimate the seconds of one run. Some run must have reached its end."""
        widths = sorted({each.width for each in self._whole})
        nearest = max((each for each in widths if each <= width), default=widths[0])
        stepping, rest = self._parts(nearest)
        # The rest is overhead, and scoring, which grows as steps do. Two widths tell them apart.
        widest_stepping, widest_rest = self._parts(widths[-1])
        least_stepping, least_rest = self._parts(widths[0])
        scoring = widest_rest / (widest_stepping or 1)
        if widest_stepping > 1.5 * least_stepping:
            scoring = min(scoring, (widest_rest - least_rest) / (widest_stepping - least_stepping))
        steps = max(cast(int, each.checks["steps"]) for each in self._whole)
        more = 0 if width == nearest else steps * self.step(width) - stepping
        start = min(each["start"] for each in self._timings)
        return self._at(width, "build") + start + stepping + rest + more * (1 + max(scoring, 0))
