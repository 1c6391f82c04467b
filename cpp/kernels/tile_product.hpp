// Multiplies tiles and their transposes by a few vectors, fetching each tile from memory once.
// BLAS would copy the tile for each product, which costs more than the arithmetic.
#pragma once

#include <span>

#include "support/matrix.hpp"

namespace widelimit {

// With vectors as rows, and the tile's own rows and columns starting at `row` and `column`:
//   direct:      result[:, rows] += vectors[:, columns] values^T
//   transposed:  result[:, columns] += vectors[:, rows] values
template <class T>
struct PlacedTile {
  Matrix<const T> values;
  Index row = 0;
  Index column = 0;
  bool direct = false;
  bool transposed = false;
};

// Adds every tile's products to `result`. The order of summation depends only on the shapes and on
// `threads`, so results are reproducible.
template <class T>
void multiply_tiles(std::span<const PlacedTile<T>> tiles, Matrix<const T> vectors, int threads,
                    Matrix<double> result);

}  // namespace widelimit
