#include "curves/error_rate.hpp"

#include "formulas/error_chance.hpp"
#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {

void error_chances(Matrix<const double> outputs, Matrix<const double> targets,
                   Matrix<const double> variances, int threads, Matrix<double> errors) {
  const NoiseRule rule = noise_rule();
  const Index count = targets.columns;
  parallel_for(errors.rows, 1 + 8192 / (1 + outputs.columns), threads, [&](Index begin, Index end) {
    vectorised([&]() WL_LAMBDA {
      for (Index i = begin; i < end; ++i) {
        const Index label = class_of(targets[i], count);
        for (Index t = 0; t < errors.columns; ++t) {
          errors[i][t] = error_chance(outputs[i] + t * count, count, label, variances[i][t], rule);
        }
      }
    });
  });
}

}  // namespace widelimit
