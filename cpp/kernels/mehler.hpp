// Mehler's series for a tile: C = sum over k >= 1 of h_k(u) h_k(v) rho^k, and dC/drho.
#pragma once

#include <span>

#include "support/matrix.hpp"

namespace widelimit {

template <class T>
struct SeriesRows {
  Matrix<const T> coefficients;  // h_1, h_2, ... for each row, normalised to unit variance
  // A number for each row and each level, where a level is a length of the series. The level has
  // enough terms for rows u and v when rho^2 <= reach_u reach_v.
  Matrix<const T> reach;
};

// Writes 1 - C to `lost` and dC/drho to `rate`. `levels` are the numbers of terms to choose from,
// ascending. An entry that needs more gets NaN in `lost`. Returns the number of those entries.
template <class T>
Index mehler_series(Matrix<const T> rho, const SeriesRows<T>& rows, const SeriesRows<T>& columns,
                    std::span<const Index> levels, int threads, Matrix<T> lost, Matrix<T> rate);

}  // namespace widelimit
