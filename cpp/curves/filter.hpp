// The filter: what training does to one eigenvalue of the tangent kernel.
//
//     e = exp(-steps lr (lambda + ridge)) under flow, or (1 - lr (lambda + ridge))^steps
//     gain     g = (1 - e) / (lambda + ridge)
//     residual r = 1 - lambda g = (ridge + lambda e) / (lambda + ridge)
#pragma once

#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "formulas/elementary.hpp"
#include "support/matrix.hpp"

namespace widelimit {

struct Descent {
  double lr;
  double ridge;
  bool discrete;
};

// Step counts in the form that the filter's loop reads.
struct Steps {
  std::vector<double> counts;  // infinity is the largest double, so that 0 * count is 0
  std::vector<double> odd;     // 1 for odd counts, otherwise 0

  bool consecutive = true;  // whether the counts are 0, 1, 2, ...

  explicit Steps(std::span<const double> steps) : counts(steps.size()), odd(steps.size()) {
    for (Index i = 0; i < length(steps); ++i) {
      consecutive = consecutive && steps[i] == static_cast<double>(i);
      counts[i] = at_most(steps[i], std::numeric_limits<double>::max());
      odd[i] = counts[i] >= 0 && counts[i] < 0x1p53
                   ? static_cast<double>(static_cast<Index>(counts[i]) % 2)
                   : 0;
    }
  }
};

// Returns the decay over two stretches of steps, one after the other.
WL_INLINE Decay<double> chain(const Decay<double>& first, const Decay<double>& second) {
  return {first.left * second.left, first.gone + first.left * second.gone};
}

struct Filtered {
  double residual;
  double gain;
};

// The filter for one eigenvalue lambda, as a function of the number of steps. Discrete descent must
// be stable: lr (lambda + ridge) <= 2.
class Mode {
 public:
  WL_INLINE Mode(double eigenvalue, const Descent& descent)
      : Mode(eigenvalue, descent, rate_of(eigenvalue, descent)) {}

  // With its rate known, a mode can be built inside a vectorised loop.
  WL_INLINE Mode(double eigenvalue, const Descent& descent, double rate) : rate_(rate) {
    const double total = eigenvalue + descent.ridge;
    const bool flat = total < std::numeric_limits<double>::min();
    inverse_ = flat ? 0 : 1 / total;
    held_ = flat ? 1 : descent.ridge * inverse_;
    fitted_ = eigenvalue * inverse_;
    flat_gain_ = flat ? descent.lr : 0;
    const double overshoot = descent.discrete ? 2 : 0;
    flip_ = descent.lr * total > 1 ? overshoot : 0;
  }

  // Returns the rate of decay, -log|e| per step.
  WL_INLINE static double rate_of(double eigenvalue, const Descent& descent) {
    const double total = eigenvalue + descent.ridge;
    double rate = total < std::numeric_limits<double>::min() ? 0 : descent.lr * total;
    if (descent.discrete) {
      rate = at_least(-std::log1p(rate > 1 ? rate - 2 : -rate), 0.0);
    }
    return at_most(rate, std::numeric_limits<double>::max());
  }

  [[nodiscard]] double rate() const { return rate_; }

  // Returns |e| and 1 - |e| after `count` steps.
  [[nodiscard]] WL_INLINE Decay<double> after(double count) const { return decay(rate_ * count); }

  WL_INLINE Filtered operator()(double count, double odd) const {
    return from(after(count), count, odd);
  }

  // Returns r and g, given `size` = after(count). `odd` is 1 if the count is odd, and otherwise 0.
  [[nodiscard]] WL_INLINE Filtered from(const Decay<double>& size, double count, double odd) const {
    const double reversed = flip_ * odd * size.left;  // an overshooting step changes the sign
    return {held_ + fitted_ * (size.left - reversed),
            (size.gone + reversed) * inverse_ + flat_gain_ * count};
  }

 private:
  double rate_ = 0;     // -log|e| per step
  double flip_ = 0;     // 2 if each step overshoots, so that e alternates in sign, and otherwise 0
  double inverse_ = 0;  // 1 / (lambda + ridge)
  double held_ = 1;     // ridge / (lambda + ridge): the residual that is never fitted
  double fitted_ = 0;   // lambda / (lambda + ridge): the rest
  double flat_gain_ = 0;  // g / steps when lambda + ridge is zero
};

// Fills a row of r and of g for each eigenvalue.
void filter_table(std::span<const double> eigenvalues, std::span<const double> steps,
                  const Descent& descent, Matrix<double> residuals, Matrix<double> gains);

}  // namespace widelimit
