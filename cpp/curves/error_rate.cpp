#include "curves/error_rate.hpp"

#include <array>

#include "formulas/error_chance.hpp"
#include "support/denormals.hpp"
#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {
namespace {

// A faster ByFormula, from a table of the normal CDF's Taylor series. The table's cells are as wide
// as the rule's spacing, so the nodes fall in consecutive cells, all at the same offset.
class ByTable {
 public:
  ByTable() {
    for (Index cell = 0; cell < kCells; ++cell) {
      const double steps = static_cast<double>(cell - kZero) - 0.5 * (NoiseRule::kPoints - 1);
      const double x = steps * NoiseRule::kSpacing;
      terms_[0][cell] = static_cast<float>(normal_cdf(x));
      double derivative = normal_pdf(x);
      double previous = 0;
      double factor = 1;
      for (Index k = 1; k < kTerms; ++k) {
        factor *= NoiseRule::kSpacing / static_cast<double>(k);
        terms_[k][cell] = static_cast<float>(factor * derivative);
        const double next = -x * derivative - static_cast<double>(k - 1) * previous;
        previous = derivative;
        derivative = next;
      }
    }
  }

  WL_INLINE void operator()(float lead, NoiseRule& rule) const {
    const float place = lead / NoiseRule::kSpacing;
    const float nearest = std::nearbyint(place);
    const Index first = kZero + static_cast<Index>(nearest);
    const float offset = place - nearest;
#pragma omp simd
    for (Index i = 0; i < NoiseRule::kLanes; ++i) {
      float value = 0;
      WL_UNROLLED
      for (Index k = kTerms - 1; k >= 0; --k) {
        value = value * offset + terms_[k][first + i];
      }
      rule.weights[i] *= value;
    }
  }

 private:
  static constexpr Index kTerms = 7;
  static constexpr Index kZero = 46;  // the first node's cell at lead 0; leads run from -20 to 8
  static constexpr Index kCells = kZero + 19 + NoiseRule::kLanes;
  std::array<std::array<float, kCells>, kTerms> terms_{};
};

template <class KeepAhead>
void fill(Matrix<const double> outputs, Matrix<const double> targets,
          Matrix<const double> variances, int threads, Matrix<double> errors) {
  const NoiseRule rule = noise_rule();
  const KeepAhead keep_ahead{};
  const Index count = targets.columns;
  parallel_for(errors.rows, 1 + 8192 / (1 + outputs.columns), threads, [&](Index begin, Index end) {
    const FlushedDenormals flushed;
    vectorised([&]() WL_LAMBDA {
      for (Index i = begin; i < end; ++i) {
        const Index label = class_of(targets[i], count);
        for (Index t = 0; t < errors.columns; ++t) {
          errors[i][t] =
              error_chance(outputs[i] + t * count, count, label, variances[i][t], rule, keep_ahead);
        }
      }
    });
  });
}

}  // namespace

void error_chances(Matrix<const double> outputs, Matrix<const double> targets,
                   Matrix<const double> variances, bool rough, int threads, Matrix<double> errors) {
  (rough ? fill<ByTable> : fill<ByFormula>)(outputs, targets, variances, threads, errors);
}

}  // namespace widelimit
