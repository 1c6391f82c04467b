#pragma once

#include <span>

#include "support/matrix.hpp"

namespace widelimit {

// The chance of a wrong class for each point, when independent N(0, deviation^2) noise is added
// to its outputs. A row of `margins` has the true class's output less each other class's.
// Without noise, tied outputs count as a random guess.
void error_probabilities(Matrix<const double> margins, std::span<const double> deviations,
                         int threads, std::span<double> errors);

}  // namespace widelimit
