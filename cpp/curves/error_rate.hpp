#pragma once

#include "support/matrix.hpp"

namespace widelimit {

// error_chance (formulas/error_chance.hpp) for each point, a row of the matrices, at each step.
// `outputs` has the steps' outputs side by side, and `targets` is as a Dataset encodes classes.
// If `rough`, a table stands in for the normal distribution, to 1e-7.
void error_chances(Matrix<const double> outputs, Matrix<const double> targets,
                   Matrix<const double> variances, bool rough, int threads, Matrix<double> errors);

}  // namespace widelimit
