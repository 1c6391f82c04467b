// Gaussian expectations of an activation, by adaptive quadrature.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "support/matrix.hpp"

namespace widelimit {

// Evaluates a function on a whole batch of points.
using Function = std::function<void(std::span<const double> points, std::span<double> values)>;

// For each row (shift, scale) of `placements`, expands f(shift + scale xi) for xi ~ N(0, 1).
// The row of `results` gets the orthonormal Hermite coefficients from order 0, then the mean
// square of f less its linear fit, then the estimated relative error. Whatever is at the level of
// rounding is set to exactly zero, so that parity and linearity are not lost in noise.
void hermite_expansions(const Function& function, std::span<const double> kinks,
                        Matrix<const double> placements, int threads, Matrix<double> results);

// The columns of `pairs`, which has a row for each pair (u, v). Scales are the standard deviations
// of u and v, while means and deviations are those of f(u) and f(v). kCosine is the correlation of
// u and v, and kSine is sqrt(1 - kCosine^2).
enum PairField : int {
  kScaleU,
  kMeanU,
  kDeviationU,
  kScaleV,
  kMeanV,
  kDeviationV,
  kCosine,
  kSine,
  kPairFieldCount
};

// For (u, v) Gaussian with correlation kCosine, the row of `results` gets one minus the
// correlation of f(u) and f(v), then E f'(u) f'(v), then the estimated relative error.
void pair_expectations(const Function& function, const Function& derivative,
                       std::span<const double> kinks, Matrix<const double> pairs, int threads,
                       Matrix<double> results);

}  // namespace widelimit
