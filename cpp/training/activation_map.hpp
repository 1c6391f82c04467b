// Element-wise passes of the descent loop.
#pragma once

#include <array>
#include <span>

#include "formulas/activations.hpp"
#include "support/matrix.hpp"

namespace widelimit {

constexpr std::array<const char*, 12> kActivationNames{"linear",  "leaky_relu", "abs", "erf",
                                                       "gelu",    "sin",        "cos", "tanh",
                                                       "sigmoid", "softplus",   "elu", "silu"};

// Replaces each pre-activation by its activation, and writes the derivative to `slopes`.
template <class T>
void activate_in_place(Formula formula, double parameter, std::span<T> values, std::span<T> slopes,
                       int threads);

// Writes the activation, or else its derivative, at each point.
void activate_points(Formula formula, double parameter, bool derivative,
                     std::span<const double> points, std::span<double> results);

}  // namespace widelimit
