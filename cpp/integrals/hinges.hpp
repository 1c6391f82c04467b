// Kernel entries in closed form, for activations that are linear or exponential between kinks.
#pragma once

#include <cstdint>

#include "support/matrix.hpp"

namespace widelimit {

// With y = side x, a hinge is (offset + slope y) exp(rate y) where y < edge, and zero elsewhere.
// Its slope or its rate is zero.
enum HingeField : std::uint8_t { kSide, kEdge, kOffset, kSlope, kRate, kHingeFieldCount };

// Computes expectations of the sum f of the hinges. `pairs` and `results` have a column for each
// kernel entry. The three rows of `pairs` hold the standard deviation of u, that of v, and 1 -
// |rho| with the sign of rho. The three rows of `results` get E f(u) f(v), E f'(u) f'(v), and a
// bound on the error of the first, which is small when |rho| >= 0.8.
void hinge_expectations(Matrix<const double> hinges, Matrix<const double> pairs, int threads,
                        Matrix<double> results);

}  // namespace widelimit
