// Matrix products for minibatches, where BLAS spends much of its time copying. The product is
// handed over in strips while they are still in the first-level cache.
#pragma once

#include <functional>

#include "support/matrix.hpp"

namespace widelimit {

// The largest inner dimension (columns of `left`, rows of `right`) that is summed in one pass. Up
// to this, a strip holds finished entries of the product, and beyond it partial sums.
constexpr Index kWholeDepth = 512;

template <class T>
struct ProductStrip {
  Index copy;
  Index row;  // with `column`, the position of its first entry in the product
  Index column;
  Matrix<const T> values;
  bool first;  // whether it is the first part of those entries' sums
};

// Calls `take` with strips that add up to left @ right, for each of `copies`.
template <class T>
void multiply_in_strips(const Stack<const T>& left, const Stack<const T>& right, Index copies,
                        int threads, const std::function<void(const ProductStrip<T>&)>& take);

// out = left @ right + bias, where the bias has one row or is empty. Their rows are contiguous.
template <class T>
void multiply_stacks(const Stack<const T>& left, const Stack<const T>& right,
                     const Stack<const T>& bias, const Stack<T>& out, int threads);

}  // namespace widelimit
