"""The Marchenko–Pastur law, and the measure that the class signal sees."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from widelimit import _checks, _core
from widelimit._errors import InputError, report_inaccuracy
from widelimit._stored import Stored
from widelimit._types import Array
from widelimit._wording import named


def mp_resolvent(ratio: float, offset: Array, slope: Array | float) -> Array:
    """∫ dMP(x)/(offset + slope·x), where the denominator keeps to one complex half-plane."""
    low, high = _edges(ratio)
    root = np.sqrt(offset + slope * low) * np.sqrt(offset + slope * high)
    middle = offset + slope * (1 - ratio)
    # Two forms of one root of a quadratic; each cancels where the other does not.
    with np.errstate(divide="ignore", invalid="ignore"):
        aligned = np.abs(middle + root) >= np.abs(middle - root)
        return np.asarray(
            np.where(aligned, 2 / (middle + root), (root - middle) / (2 * ratio * offset * slope))
        )


def _edges(ratio: float) -> tuple[float, float]:
    """The ends (1 ∓ √ratio)² of the continuous part, without cancellation near ratio = 1."""
    root = math.sqrt(ratio)
    return ((1 - ratio) / (1 + root)) ** 2, (1 + root) ** 2


def _arch_mass(a: float, phi: Array) -> Array:
    """∫₀^φ (2/π) sin²t/(1 + a² − 2a cos t) dt, the continuous part's mass up to the angle φ."""
    if abs(a) > 1:
        return _arch_mass(1 / a, phi) / (a * a)
    arc = np.arctan2(a * np.sin(phi), 1 - a + 2 * a * np.square(np.sin(phi / 2)))
    if abs(a) > 0.1:
        higher = (arc - a * np.sin(phi)) / (a * a)
    else:  # that difference would cancel, so use its series in a
        higher = np.sum([a ** (k - 2) * np.sin(k * phi) / k for k in range(2, 18)], axis=0)
    result: Array = (phi + arc - higher) / math.pi
    return result


def _points(value: Any, name: str) -> Array:
    points = _checks.real_array(value, name)
    if np.isnan(points).any():
        raise InputError(named(name) + " has NaN. Give numbers only.")
    return points


@dataclass(frozen=True)
class _Measure(Stored):
    """The form that both measures share, for c = `ratio`.

    It is (2/π) sin²φ/(1 + a² − 2a cos φ) dφ on x = 1 + c − 2√c cos φ, and at most one atom.
    Marchenko–Pastur has a = √c, and the signal's measure has a = −snr·√c.
    """

    ratio: float
    _is_signal: ClassVar[bool]

    def __post_init__(self) -> None:
        ratio = _checks.number(self.ratio, "ratio", positive=True)
        if not 1e-15 <= ratio <= 1e15:
            raise InputError(named("ratio") + f" must be from 1e-15 to 1e15, not {ratio:g}.")
        object.__setattr__(self, "ratio", ratio)

    @property
    def _snr(self) -> float:
        return float(getattr(self, "snr", 0))

    @property
    def support(self) -> tuple[float, float]:
        """The ends of the continuous part, (1 ∓ √c)²."""
        return _edges(self.ratio)

    @property
    def atoms(self) -> dict[float, float]:
        """The mass at each isolated point."""
        c, s = self.ratio, self._snr
        if self._is_signal:
            return {1 + c + c * s + 1 / s: 1 - 1 / (c * s * s)} if c * s * s > 1 else {}
        return {0.0: (c - 1) / c} if c > 1 else {}

    def _angle(self, x: Array) -> Array:
        """The angle φ, from 0 to π, of x clipped to the support."""
        low, high = self.support
        inside = np.clip(x, low, high)
        result: Array = 2 * np.arctan2(np.sqrt(inside - low), np.sqrt(high - inside))
        return result

    def _continuous_mass(self, phi: Array) -> Array:
        return _arch_mass(math.sqrt(self.ratio) * (-self._snr if self._is_signal else 1), phi)

    def pdf(self, x: Any) -> Any:
        """The density of the continuous part."""
        low, high = self.support
        x = np.clip(_points(x, "x"), low, high)
        s = self._snr
        denominator = (
            (1 - s * math.sqrt(self.ratio)) ** 2 + s * (high - x) if self._is_signal else x
        )
        semicircle = np.sqrt((x - low) * (high - x)) / (2 * math.pi * self.ratio)
        return (semicircle / np.where(semicircle > 0, denominator, 1))[()]

    def cdf(self, x: Any) -> Any:
        """The mass at or below x, atoms included."""
        x = _points(x, "x")
        mass = self._continuous_mass(self._angle(x))
        for place, weight in self.atoms.items():
            mass = mass + weight * (x >= place)
        return np.where(x >= max([self.support[1], *self.atoms]), 1.0, np.clip(mass, 0, 1))[()]

    def ppf(self, q: Any) -> Any:
        """The smallest x whose `cdf` is at least q."""
        q = _points(q, "q")
        if np.any((q < 0) | (q > 1)):
            raise InputError(named("q") + " must hold probabilities, from 0 to 1.")
        below = self.atoms.get(0.0, 0.0)
        phi = np.full(q.shape, math.pi / 2)
        for halving in range(2, 56):
            phi += np.where(self._continuous_mass(phi) < q - below, math.pi, -math.pi) / 2**halving
        low, high = self.support
        x = np.where(
            q == 0, low, np.where(q == 1, high, low + (high - low) * np.square(np.sin(phi / 2)))
        )
        for place, weight in self.atoms.items():
            x = np.where(q > 1 - weight if self._is_signal else q <= weight, place, x)
        return x[()]

    def rvs(
        self,
        size: int | tuple[int, ...] | None = None,
        random_state: Any = None,
        *,
        seed: Any = None,
    ) -> Any:
        """Random draws. `random_state`, or `seed`, is an integer or a NumPy generator."""
        source = seed if random_state is None else random_state
        if not isinstance(source, np.random.Generator | np.random.RandomState):
            source = np.random.default_rng(_checks.seed(source))
        lengths = () if size is None else np.atleast_1d(size).tolist()
        shape = tuple(_checks.integer(length, "size", 0, 10**9) for length in lengths)
        return self.ppf(source.random(shape))

    def stieltjes(self, z: Any) -> Any:
        """∫ 1/(x − z). It is real for real z off the support, and on it is the limit from above."""
        given = _checks.any_array(z, "z")
        if given.dtype.kind not in "iufc" or not np.isfinite(given).all():
            raise InputError(named("z") + " must hold finite real or complex numbers.")
        offset = -given.astype(complex)
        m = (
            mp_resolvent(self.ratio, offset, 1.0)
            if np.iscomplexobj(given)
            else np.conj(mp_resolvent(self.ratio, np.conj(offset), 1.0))
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            if self._is_signal:
                m = 1 / (np.where(np.isfinite(m), 1 / m, 0) + (1 + self._snr) * self.ratio)
        if not np.isfinite(m).all() or np.isin(given, list(self.atoms)).any():
            raise InputError(
                named("z") + " is at a pole of the Stieltjes transform. Move it off that point."
            )
        return (m if np.iscomplexobj(given) or m.imag.any() else m.real)[()]

    def expect(
        self, fn: Callable[[Array], Any], *, rtol: float | None = None, points: Any = ()
    ) -> Any:
        """∫ fn, atoms included, to `rtol` (1e-12) of ∫ |fn|.

        `fn` maps an array of n points to an array of shape (n,) or (..., n), real or complex.
        List in `points` where it jumps, or has a peak narrower than a thousandth of the support:
        no rule that samples a function is sure to find those.
        """
        rtol = _checks.tolerance(rtol, 1e-12)
        if not callable(fn):
            raise InputError(
                named("fn") + f" must be a NumPy function, such as np.log, not {fn!r}."
            )
        angles = np.append(np.linspace(0, math.pi, 129), self._angle(_points(points, "points")))

        def values_at(x: Array) -> Array:
            try:
                values = np.asarray(fn(x))
            except TypeError as error:
                raise InputError(
                    named("fn") + f" must take an array, as np.log does ({error})."
                ) from error
            if values.dtype.kind not in "biufc" or values.shape[-1:] not in ((), x.shape):
                raise InputError(
                    named("fn") + f" must map {len(x)} points to numbers of shape (..., {len(x)})."
                )
            if not np.isfinite(values).all():
                raise InputError(named("fn") + " must be finite on the support and at the atoms.")
            return np.broadcast_to(values, (*values.shape[:-1], len(x)))

        sample = values_at(np.linspace(*self.support, 9)[1:-1])
        parts = (np.real, np.imag) if np.iscomplexobj(sample) else (np.real,)

        def components(x: Array) -> Array:
            values = values_at(x).reshape(-1, len(x))
            return np.concatenate([part(values) for part in parts])

        count = len(parts) * sample[..., 0].size
        found, error = _core.integrate_measure(
            components, self.ratio, self._snr, self._is_signal, angles.tolist(), count, rtol / 4
        )
        if not max(error, 2e-15) <= rtol:
            report_inaccuracy(
                error,
                f"The integral is good to about {max(error, 2e-15):.0e}, not rtol={rtol:g}.",
            )
        total = np.dot([1, 1j][: len(parts)], found.reshape(len(parts), -1)).reshape(
            sample.shape[:-1]
        )
        for place, weight in self.atoms.items():
            total = total + weight * values_at(np.array([place]))[..., 0]
        return total[()]


@dataclass(frozen=True)
class MarchenkoPastur(_Measure):
    """The limiting eigenvalues of XXᵀ/p, for n × p standard normal X with n/p = ratio.

    >>> law = wl.MarchenkoPastur(2)
    >>> law.atoms, round(float(law.expect(np.square)), 12)
    ({0.0: 0.5}, 3.0)
    """

    _is_signal = False


@dataclass(frozen=True)
class SignalMeasure(_Measure):
    """The measure ν through which a mixture's signal sees the eigenvalues of XXᵀ/p.

    With m the Stieltjes transform of `MarchenkoPastur(ratio)`, that of ν is
    m/(1 + (1 + snr)·ratio·m). It has an atom when snr·√ratio > 1.

    >>> wl.SignalMeasure(ratio=1, snr=2).atoms
    {4.5: 0.75}
    """

    snr: float
    _is_signal = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "snr", _checks.number(self.snr, "snr"))
