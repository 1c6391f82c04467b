"""The widths at which the user's model can be copied."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from widelimit._errors import InputError
from widelimit._pytorch.isolation.protection import protected
from widelimit._pytorch.narrow.axes import Shape
from widelimit._pytorch.narrow.model import check_copy
from widelimit._pytorch.narrow.real_model import (
    Build,
    RealModel,
    WidthRejectedError,
    built,
    measure_real_model,
    shapes_of,
    shapes_without_values,
)
from widelimit._runtime import log
from widelimit._wording import named

COPY_WIDTHS = 32, 64, 128, 256, 512, 1024, 2048
BUILT_TO_TRY = 256  # wider copies are tried on the `meta` device, where `build` allows that


class Widths:
    """The widths at which one `build` gives sound copies, and their parameters' shapes."""

    def __init__(self, build: Build, width: int, asked: Collection[int] | None) -> None:
        self.build, self.width, self.fixed = build, width, asked is not None
        self.asked = sorted(each for each in asked or () if each < width)
        self.shapes: dict[int, dict[str, Shape]] = {}
        self._real: RealModel | None = None
        halves = [width >> k for k in range(1, width.bit_length()) if width % (2 << k) == 0]
        usual = [each for each in COPY_WIDTHS if each < width]
        spare = [each for each in halves[::-1] if COPY_WIDTHS[0] <= each <= COPY_WIDTHS[-1]]
        with protected(0):
            # The real model is measured and traced from these, whichever widths are asked for.
            refusal = self._try(usual)
            if refusal and len(self.shapes) < 3:  # as with 12 heads, which divide no power of two
                self._try([each for each in spare if each not in usual])
            sound = list(self.shapes)
            if rejected := self._try([each for each in self.asked if each not in self.shapes]):
                raise rejected
        self.for_tracing = sound if len(sound) >= 3 else list(self.shapes)
        if refusal and len(self.shapes) < 2 and not self.fixed:
            raise InputError(
                f"{refusal} List at least two in " + named("copies") + ".", argument="build"
            ) from refusal.__cause__
        with protected(0):
            self.real = self._real or measure_real_model(build, width, width)

    def _try(self, widths: Sequence[int]) -> WidthRejectedError | None:
        """Record the widths that give sound copies, and return the last rejection, if any."""
        refusal = None
        for width in widths:
            try:
                self.shapes[width] = self._shapes_at(width)
            except WidthRejectedError as error:
                log.info("No copy of width %d: %s", width, error)
                refusal = error
        return refusal

    def _shapes_at(self, width: int) -> dict[str, Shape]:
        if (
            width > BUILT_TO_TRY
            and self._real
            and (shapes := shapes_without_values(self.build, width))
        ):
            return shapes
        copy = built(self.build, width)
        try:
            self._real = self._real or measure_real_model(self.build, self.width, width)
        except WidthRejectedError as error:  # trying another copy would not help
            raise InputError(*error.args, argument="build") from error.__cause__
        check_copy(copy, width, self._real)
        return shapes_of(copy)
