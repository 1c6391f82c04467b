#pragma once

#include "support/matrix.hpp"

namespace widelimit {

// Writes error_chance (formulas/error_chance.hpp) to `errors`, with a row for each point and a
// column for each step. A row of `outputs` has the steps' outputs side by side, and `targets` holds
// classes as a Dataset encodes them. If `rough`, the normal CDF is read from a table, to 1e-7.
void error_chances(Matrix<const double> outputs, Matrix<const double> targets,
                   Matrix<const double> variances, bool rough, int threads, Matrix<double> errors);

}  // namespace widelimit
