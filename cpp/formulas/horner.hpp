#pragma once

#include "common.hpp"

namespace widelimit {

// Sums c0 + c4 y + c8 y^2 + ..., from every fourth coefficient.
template <class T, class... Rest>
WL_INLINE T fourth_terms([[maybe_unused]] T y, T first, Rest... rest) {
  if constexpr (sizeof...(rest) < 4) {
    return first;
  } else {
    const auto tail = [y](T /*c1*/, T /*c2*/, T /*c3*/, auto... others)
                          WL_LAMBDA { return fourth_terms(y, others...); };
    return first + y * tail(rest...);
  }
}

// c0 + c1 x + c2 x^2 + ..., as four Horner chains that the processor runs side by side.
template <class T, class... Rest>
WL_INLINE T polynomial(T x, T c0, T c1, T c2, T c3, Rest... rest) {
  const T x2 = x * x;
  const T x4 = x2 * x2;
  return (fourth_terms(x4, c0, c1, c2, c3, rest...) + x * fourth_terms(x4, c1, c2, c3, rest...)) +
         x2 * (fourth_terms(x4, c2, c3, rest...) + x * fourth_terms(x4, c3, rest...));
}

}  // namespace widelimit
