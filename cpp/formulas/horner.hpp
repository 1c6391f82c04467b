#pragma once

#include "common.hpp"

namespace widelimit {

// Sums c0 + c2 y + c4 y^2 + ..., skipping the odd-numbered coefficients.
template <class T, class... Rest>
WL_INLINE T alternate_terms([[maybe_unused]] T y, T first, Rest... rest) {
  if constexpr (sizeof...(rest) < 2) {
    return first;
  } else {
    const auto tail = [y](T /*skipped*/, auto... others)
                          WL_LAMBDA { return alternate_terms(y, others...); };
    return first + y * tail(rest...);
  }
}

// c0 + c1 x + c2 x^2 + ..., as two Horner chains that the processor runs side by side.
template <class T, class... Rest>
WL_INLINE T polynomial(T x, T first, Rest... rest) {
  const T y = x * x;
  return alternate_terms(y, first, rest...) + x * alternate_terms(y, rest...);
}

}  // namespace widelimit
