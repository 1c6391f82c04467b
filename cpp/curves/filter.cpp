#include "curves/filter.hpp"

#include "support/instruction_set.hpp"

namespace widelimit {

void filter_table(std::span<const double> eigenvalues, std::span<const double> steps,
                  const Descent& descent, Matrix<double> residuals, Matrix<double> gains) {
  const Steps prepared(steps);
  const Index count = length(steps);
  vectorised([&]() WL_LAMBDA {
    for (Index i = 0; i < length(eigenvalues); ++i) {
      const Mode mode(eigenvalues[i], descent);
      WL_INDEPENDENT
      for (Index t = 0; t < count; ++t) {
        const Filtered filtered = mode(prepared.counts[t], prepared.odd[t]);
        residuals[i][t] = filtered.residual;
        gains[i][t] = filtered.gain;
      }
    }
  });
}

}  // namespace widelimit
