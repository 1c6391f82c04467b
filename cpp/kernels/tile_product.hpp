// A tile and its transpose, each times a few vectors, from one pass over the tile.
// BLAS would copy the tile for each product, which costs more than the arithmetic.
#pragma once

#include "support/matrix.hpp"

namespace widelimit {

// Vectors are rows.
template <class T>
struct TileProduct {
  Matrix<const T> vectors;
  Matrix<T> result;
};

// direct.result = direct.vectors tile^T, and transposed.result = transposed.vectors tile.
// `transposed` may be empty.
template <class T>
void multiply_tile(Matrix<const T> tile, const TileProduct<T>& direct,
                   const TileProduct<T>& transposed);

}  // namespace widelimit
