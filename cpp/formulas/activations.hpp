// The built-in activations, each with its derivative. At a kink the derivative is PyTorch's.
#pragma once

#include "elementary.hpp"

namespace widelimit {

// The names are in kActivationNames (activation_map.hpp), in this order.
enum class Formula : int {
  linear,
  leaky_relu,
  abs,
  erf,
  gelu,
  sin,
  cos,
  tanh,
  sigmoid,
  softplus,
  elu,
  silu
};

template <class T>
struct Activated {
  T value;
  T slope;
};

// The sigmoid 1/(1 + exp(-x)) and its derivative, computed from exp(-|x|) so as not to overflow.
template <class T>
WL_INLINE Activated<T> logistic(T x) {
  const T small = decay(fabs(x)).left;
  const T upper = T(1) / (T(1) + small);
  return {x < T(0) ? small * upper : upper, small * upper * upper};
}

// Returns an activation's value and derivative at x. `parameter` is leaky_relu's slope below zero,
// softplus's beta or elu's alpha. The other formulas ignore it.
template <Formula kFormula, class T>
WL_INLINE Activated<T> activate(T x, [[maybe_unused]] T parameter) {
  if constexpr (kFormula == Formula::linear) {
    return {x, T(1)};
  } else if constexpr (kFormula == Formula::leaky_relu) {
    const T slope = x > T(0) ? T(1) : parameter;
    return {x * slope + T(0), slope};  // the zero turns ReLU's -0 into 0
  } else if constexpr (kFormula == Formula::abs) {
    return {fabs(x), x == T(0) ? T(0) : copysign(T(1), x)};
  } else if constexpr (kFormula == Formula::erf) {
    const Tail<T> tail = gaussian_tail(x);
    const T small = x * fit::erf_ratio(at_most(x * x, T(0.25)));
    return {fabs(x) < T(0.5) ? small : copysign(T(1) - tail.erfc, x),
            T(1.1283791670955126) * tail.bell};
  } else if constexpr (kFormula == Formula::gelu) {
    const Tail<T> tail = gaussian_tail(x * T(kInverseRootTwo));
    const T cdf = x < T(0) ? T(0.5) * tail.erfc : T(1) - T(0.5) * tail.erfc;
    return {x * cdf, cdf + x * T(kInverseRootTwoPi) * tail.bell};
  } else if constexpr (kFormula == Formula::sin) {
    const SineCosine<T> wave = sine_cosine(x);
    return {wave.sin, wave.cos};
  } else if constexpr (kFormula == Formula::cos) {
    const SineCosine<T> wave = sine_cosine(x);
    return {wave.cos, -wave.sin};
  } else if constexpr (kFormula == Formula::tanh) {
    const Decay<T> twice = decay(T(2) * fabs(x));
    const T inverse = T(1) / (T(1) + twice.left);
    return {copysign(twice.gone * inverse, x), T(4) * twice.left * inverse * inverse};
  } else if constexpr (kFormula == Formula::sigmoid) {
    return logistic(x);
  } else if constexpr (kFormula == Formula::softplus) {
    const T rounding = log_one_plus(decay(fabs(x * parameter)).left) / parameter;
    return {at_least(x, T(0)) + rounding, logistic(x * parameter).value};
  } else if constexpr (kFormula == Formula::elu) {
    const Decay<T> below = decay(fabs(x));
    return {x > T(0) ? x : -parameter * below.gone, x > T(0) ? T(1) : parameter * below.left};
  } else {
    const Activated<T> gate = logistic(x);
    return {x * gate.value, gate.value + x * gate.slope};
  }
}

template <Formula kFormula>
struct FormulaTag {
  static constexpr Formula value = kFormula;
};

// Calls `body` with the formula as a compile-time tag, keeping the choice outside its loop.
template <int kCandidate = 0, class Body>
WL_INLINE void with_formula(Formula formula, const Body& body) {
  if (static_cast<int>(formula) == kCandidate) {
    body(FormulaTag<static_cast<Formula>(kCandidate)>{});
  } else if constexpr (kCandidate < static_cast<int>(Formula::silu)) {
    with_formula<kCandidate + 1>(formula, body);
  }
}

}  // namespace widelimit
