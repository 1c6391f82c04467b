#pragma once

#include <cstddef>

#include "formulas/common.hpp"

namespace widelimit {

// A view of rows that are each contiguous.
template <class T>
struct Matrix {
  T* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index stride = 0;

  WL_INLINE T* operator[](Index row) const { return data + row * stride; }
};

// A view of one matrix for each copy of a network, with any strides.
template <class T>
struct Stack {
  T* data = nullptr;
  Index copies = 0;
  Index rows = 0;
  Index columns = 0;
  Index copy_stride = 0;  // 0 when all the copies share one matrix
  Index row_stride = 0;
  Index column_stride = 0;

  WL_INLINE T* at(Index copy, Index row, Index column) const {
    return data + copy * copy_stride + row * row_stride + column * column_stride;
  }
};

template <class Container>
Index length(const Container& container) {
  return static_cast<Index>(container.size());
}

}  // namespace widelimit
