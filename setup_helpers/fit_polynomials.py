"""Write cpp/formulas/polynomials.hpp: `python setup_helpers/fit_polynomials.py`.

Each polynomial is a Chebyshev fit at 50 digits, with the fewest terms that reach its type's
rounding error.
"""

from pathlib import Path

import mpmath as mp

mp.mp.dps = 50
ERFC_PIVOT = 4


def scaled_erfc(t):
    x = ERFC_PIVOT * (1 + t) / (1 - t)
    return mp.exp(x * x) * mp.erfc(x) * (x + ERFC_PIVOT)


def acos_excess(x):
    """(θ/sin θ − 1)/x at x = 1 − cos θ, as a series that does not cancel near 0."""
    return mp.hyp2f1(1, 2, mp.mpf(5) / 2, x / 2) / 3


def odd_part(function):
    return lambda s: function(mp.sqrt(s)) / mp.sqrt(s)


FITS = {
    "expm1_ratio": ("expm1(x) / x for |x| <= ln(2)/2", lambda x: mp.hyp1f1(1, 2, x), -0.35, 0.35),
    "asin_ratio": ("asin(z) / z at x = z^2 <= 1/2", odd_part(mp.asin), 0, 0.5),
    "acos_excess": ("(t / sin t - 1) / x at x = 1 - cos t <= 1", acos_excess, 0, 1),
    "atanh_ratio": ("atanh(z) / z at x = z^2 <= 1/9", odd_part(mp.atanh), 0, 0.1112),
    "erf_ratio": ("erf(z) / z at x = z^2 <= 1/4", odd_part(mp.erf), 0, 0.25),
    "sin_ratio": ("sin(z) / z at x = z^2 <= (pi/4)^2", odd_part(mp.sin), 0, 0.62),
    "cos_of_square": ("cos(z) at x = z^2 <= (pi/4)^2", lambda s: mp.cos(mp.sqrt(s)), 0, 0.62),
    "scaled_erfc": ("(z + 4) exp(z^2) erfc(z) at x = (z - 4)/(z + 4)", scaled_erfc, -1, 0.75),
}


def shortest_fit(function, low, high, tolerance):
    for terms in range(2, 40):
        coefficients, error = mp.chebyfit(function, [low, high], terms, error=True)
        if error < tolerance:
            return coefficients[::-1]
    raise ArithmeticError("no fit with fewer than 40 terms")


def main():
    lines = ["// Written by setup_helpers/fit_polynomials.py.", "#pragma once", ""]
    lines += ['#include "horner.hpp"', "", "namespace widelimit::fit {", "// clang-format off"]
    for name, (meaning, function, low, high) in FITS.items():
        lines += ["", f"// {meaning}"]
        for kind, tolerance, suffix in (("double", 3e-17, ""), ("float", 1e-8, "F")):
            values = [f"{float(c)!r}{suffix}" for c in shortest_fit(function, low, high, tolerance)]
            rows = [", ".join(values[i : i + 3]) for i in range(0, len(values), 3)]
            lines += [f"WL_INLINE {kind} {name}({kind} x) {{", "  return polynomial(x,"]
            lines += ["      " + ",\n      ".join(rows) + ");", "}"]
    lines += ["", "// clang-format on", "}  // namespace widelimit::fit", ""]
    (Path(__file__).parents[1] / "cpp/formulas/polynomials.hpp").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
