// The chance of a wrong class, when independent Gaussian noise is added to a point's outputs.
#pragma once

#include "elementary.hpp"
#include "losses.hpp"

namespace widelimit {

// A trapezoidal rule for integrating over the noise in the true class's output, in standard
// deviations. The error rate that it gives is accurate to 1e-6 for ten classes.
struct NoiseRule {
  static constexpr Index kPoints = 24;
  static constexpr float kSpacing = 0.45F;
  static constexpr Index kLanes = 32;  // kPoints, padded with zero weights to whole registers
  float nodes[kLanes];                 // NOLINT(*-c-arrays): the CUDA compiler has no std::array
  float weights[kLanes];               // NOLINT(*-c-arrays)
};

WL_INLINE NoiseRule noise_rule() {
  NoiseRule rule{};
  for (Index i = 0; i < NoiseRule::kPoints; ++i) {
    rule.nodes[i] = NoiseRule::kSpacing * (static_cast<float>(i) - 0.5F * (NoiseRule::kPoints - 1));
    rule.weights[i] = normal_pdf(rule.nodes[i]);
  }
  return rule;
}

// Multiplies each node's weight by the probability that the true class still beats a rival class,
// whose output without noise is `lead` standard deviations lower.
struct ByFormula {
  WL_INLINE void operator()(float lead, NoiseRule& rule) const {
#ifdef __CUDACC__
    for (Index i = 0; i < NoiseRule::kPoints; ++i) {
#else
#pragma omp simd
    for (Index i = 0; i < NoiseRule::kLanes; ++i) {
#endif
      rule.weights[i] *= normal_cdf(rule.nodes[i] + lead);
    }
  }
};

// Returns the probability that some other class beats the class `label`, for several outputs.
// `keep_ahead` is ByFormula, or its approximation ByTable in curves/error_rate.cpp.
template <class KeepAhead>
WL_INLINE double chance_with_noise(const double* outputs, Index count, Index label,
                                   double deviation, const NoiseRule& rule,
                                   const KeepAhead& keep_ahead) {
  NoiseRule right = rule;
  const double unit = 1 / deviation;
  for (Index j = 0; j < count; ++j) {
    const double margin = (outputs[label] - outputs[j]) * unit;
    const auto lead = static_cast<float>(at_least(at_most(margin, 20.0), -20.0));
    if (j != label && lead < 8) {
      keep_ahead(lead, right);
    }
  }
  double wrong = 0;
  double mass = 0;
#ifndef __CUDACC__
#pragma omp simd reduction(+ : wrong, mass)
#endif
  for (Index i = 0; i < NoiseRule::kPoints; ++i) {
    wrong += rule.weights[i] - right.weights[i];
    mass += rule.weights[i];
  }
  return wrong / mass;
}

// Returns the probability that `count` outputs with noise of this variance miss the class `label`.
// A single output stands for two classes by its sign. Tied outputs count as a random guess.
template <class KeepAhead>
WL_INLINE double error_chance(const double* outputs, Index count, Index label, double variance,
                              const NoiseRule& rule, const KeepAhead& keep_ahead) {
  if (count == 1) {
    const double margin = label == 1 ? outputs[0] : -outputs[0];
    if (margin == 0) {
      return 0.5;
    }
    return variance == 0 ? static_cast<double>(margin < 0) : normal_cdf(-margin / sqrt(variance));
  }
  Index tied = 0;
  Index ahead = 0;
  for (Index j = 0; j < count; ++j) {
    tied += outputs[j] == outputs[label] ? 1 : 0;
    ahead += outputs[j] > outputs[label] ? 1 : 0;
  }
  if (variance == 0 || tied == count) {
    return ahead > 0 ? 1 : 1 - 1 / static_cast<double>(tied);
  }
  return chance_with_noise(outputs, count, label, sqrt(variance), rule, keep_ahead);
}

}  // namespace widelimit
