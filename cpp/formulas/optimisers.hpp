// One optimiser step for one parameter. _training/optimisers.py works out the settings.
#pragma once

#include "elementary.hpp"

namespace widelimit {

// The names are in kRuleNames (training/update.hpp), in this order. `anchored` is gradient descent
// with a ridge penalty that pulls towards the initial value.
enum class Rule : int { descent, anchored, momentum, nesterov, adam };

template <class T>
struct Step {
  T rate;  // the learning rate
  T gradient_scale;
  T decay;   // L2 weight decay: this times the value is added to the scaled gradient
  T shrink;  // decoupled weight decay: the value is multiplied by this
  T beta1;
  T rest1;  // 1 - beta1, which float32 would round badly
  T beta2;
  T rest2;
  T epsilon;
};

template <class T>
WL_INLINE Step<T> step_of(double rate, double gradient_scale, double decay, double shrink,
                          double beta1, double beta2, double epsilon) {
  return {T(rate),      T(gradient_scale), T(decay),     T(shrink), T(beta1),
          T(1 - beta1), T(beta2),          T(1 - beta2), T(epsilon)};
}

// Steps `value` in place. `first` and `second` are the optimiser's state: Adam's two moments, or in
// `first` alone the velocity, or `anchored`'s constant pull. A rule touches only those that it has.
template <Rule kRule, class T>
WL_INLINE void update(const Step<T>& step, T gradient, T& value, [[maybe_unused]] T& first,
                      [[maybe_unused]] T& second) {
  T direction = step.gradient_scale * gradient + step.decay * value;
  T kept = step.shrink * value;
  if constexpr (kRule == Rule::anchored) {
    kept += first;
  } else if constexpr (kRule == Rule::momentum || kRule == Rule::nesterov) {
    const T velocity = step.beta1 * first + direction;
    first = velocity;
    direction = kRule == Rule::nesterov ? direction + step.beta1 * velocity : velocity;
  } else if constexpr (kRule == Rule::adam) {
    const T mean = step.beta1 * first + step.rest1 * direction;
    const T power = step.beta2 * second + step.rest2 * direction * direction;
    first = mean;
    second = power;
    direction = mean / (sqrt(power) + step.epsilon);
  }
  value = kept - step.rate * direction;
}

template <Rule kRule>
struct RuleTag {
  static constexpr Rule value = kRule;
};

// Calls `body` with the rule as a compile-time tag, keeping the choice outside its loop.
template <int kCandidate = 0, class Body>
WL_INLINE void with_rule(Rule rule, const Body& body) {
  if (static_cast<int>(rule) == kCandidate) {
    body(RuleTag<static_cast<Rule>(kCandidate)>{});
  } else if constexpr (kCandidate < static_cast<int>(Rule::adam)) {
    with_rule<kCandidate + 1>(rule, body);
  }
}

}  // namespace widelimit
