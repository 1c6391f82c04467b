// Kernel entries in closed form, for activations that are linear or exponential between kinks.
#pragma once

#include <cstdint>

#include "support/matrix.hpp"

namespace widelimit {

// With y = side x, a hinge is (offset + slope y) exp(rate y) where y < edge, and zero elsewhere.
// Its slope or its rate is zero.
enum HingeField : std::uint8_t { kSide, kEdge, kOffset, kSlope, kRate, kHingeFieldCount };

// The rows of `pairs` hold the scales of u and of v, and then 1 - |rho| with the sign of rho.
// For the sum f of the hinges, those of `results` get E f(u) f(v), then E f'(u) f'(v), then a
// bound on the first one's error, which is small for |rho| from 0.8.
void hinge_expectations(Matrix<const double> hinges, Matrix<const double> pairs, int threads,
                        Matrix<double> results);

}  // namespace widelimit
