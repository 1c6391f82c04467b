// An optimiser's step, in one pass over a parameter and its state.
#pragma once

#include <array>

#include "formulas/optimisers.hpp"
#include "support/matrix.hpp"

namespace widelimit {

constexpr std::array<const char*, 5> kRuleNames{"descent", "anchored", "momentum", "nesterov",
                                                "adam"};

// A parameter, its optimiser's state and the step to take. The three arrays are contiguous and have
// one shape. State that the rule does not use is never touched, and may alias the others.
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

// Updates by the gradient left @ right, strip by strip, without ever storing it whole. The
// product's inner dimension must be at most kWholeDepth.
template <class T>
void update_by_product(const Update<T>& update, const Stack<const T>& left,
                       const Stack<const T>& right, int threads);

}  // namespace widelimit
