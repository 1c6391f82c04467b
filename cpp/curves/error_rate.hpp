#pragma once

#include "support/matrix.hpp"

namespace widelimit {

// error_chance (formulas/error_chance.hpp) for each point, a row of the matrices, at each step.
// `outputs` has the steps' outputs side by side, and `targets` is as a Dataset encodes classes.
void error_chances(Matrix<const double> outputs, Matrix<const double> targets,
                   Matrix<const double> variances, int threads, Matrix<double> errors);

}  // namespace widelimit
