#include "curves/error_rate.hpp"

#include <array>

#include "formulas/elementary.hpp"
#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {
namespace {

// The trapezoidal rule over the true class's noise is good to 1e-6 for ten classes.
constexpr Index kPoints = 24;
constexpr float kSpacing = 0.45F;

WL_INLINE double without_noise(std::span<const double> margins) {
  double tied = 1;
  for (const double margin : margins) {
    if (margin < 0) {
      return 1;
    }
    tied += margin == 0 ? 1 : 0;
  }
  return 1 - 1 / tied;
}

WL_INLINE double with_noise(std::span<const double> margins, double deviation,
                            const std::array<float, kPoints>& nodes,
                            const std::array<float, kPoints>& weights) {
  std::array<float, kPoints> right = weights;
  for (const double margin : margins) {
    const auto lead = static_cast<float>(at_least(at_most(margin / deviation, 20.0), -20.0));
    if (lead < 8) {
#pragma omp simd
      for (Index i = 0; i < kPoints; ++i) {
        right[i] *= normal_cdf(nodes[i] + lead);
      }
    }
  }
  double wrong = 0;
  double mass = 0;
  for (Index i = 0; i < kPoints; ++i) {
    wrong += weights[i] - right[i];
    mass += weights[i];
  }
  return wrong / mass;
}

}  // namespace

void error_probabilities(Matrix<const double> margins, std::span<const double> deviations,
                         int threads, std::span<double> errors) {
  std::array<float, kPoints> nodes{};
  std::array<float, kPoints> weights{};
  for (Index i = 0; i < kPoints; ++i) {
    nodes[i] = kSpacing * (static_cast<float>(i) - 0.5F * (kPoints - 1));
    weights[i] = normal_pdf(nodes[i]);
  }
  parallel_for(margins.rows, 4096, threads, [&](Index begin, Index end) {
    vectorised([&]() WL_LAMBDA {
      for (Index i = begin; i < end; ++i) {
        const std::span<const double> row(margins[i], margins.columns);
        const bool all_tied = std::all_of(row.begin(), row.end(), [](double m) { return m == 0; });
        if (deviations[i] == 0 || all_tied) {
          errors[i] = without_noise(row);
        } else if (margins.columns == 1) {
          errors[i] = normal_cdf(-kInverseRootTwo * row[0] / deviations[i]);
        } else {
          errors[i] = with_noise(row, deviations[i], nodes, weights);
        }
      }
    });
  });
}

}  // namespace widelimit
