// An optimiser's step, in one pass over a parameter and its state.
#pragma once

#include <array>

#include "formulas/optimisers.hpp"
#include "support/matrix.hpp"

namespace widelimit {

constexpr std::array<const char*, 5> kRuleNames{"descent", "anchored", "momentum", "nesterov",
                                                "adam"};

// The three arrays are contiguous and of one shape. State that the rule lacks may be any of them.
template <class T>
struct Update {
  Rule rule;
  Step<T> step;
  Stack<T> values;
  T* first;
  T* second;
};

template <class T>
void update_by_gradient(const Update<T>& update, const T* gradient, int threads);

// The gradient is left @ right, of a depth up to kWholeDepth, and never goes out to memory.
template <class T>
void update_by_product(const Update<T>& update, const Stack<const T>& left,
                       const Stack<const T>& right, int threads);

}  // namespace widelimit
