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

template <class Container>
Index length(const Container& container) {
  return static_cast<Index>(container.size());
}

}  // namespace widelimit
