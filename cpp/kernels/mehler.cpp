#include "kernels/mehler.hpp"

#include <array>
#include <limits>

#include "formulas/kernel_layers.hpp"
#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {
namespace {

template <class T>
constexpr Index kWidth = 128 / sizeof(T);  // columns whose running sums fit in registers

// A strip of columns, with their coefficients transposed so that each term is one vector.
template <class T>
struct Strip {
  std::vector<T> coefficients;
  std::vector<T> reach;  // for each level, the least reach of the strip's columns

  Strip(const SeriesRows<T>& columns, Index first, Index count)
      : coefficients(columns.coefficients.columns * kWidth<T>),
        reach(columns.reach.columns, std::numeric_limits<T>::max()) {
    for (Index j = 0; j < count; ++j) {
      for (Index k = 0; k < columns.coefficients.columns; ++k) {
        coefficients[k * kWidth<T> + j] = columns.coefficients[first + j][k];
      }
      for (Index level = 0; level < length(reach); ++level) {
        reach[level] = std::min(reach[level], columns.reach[first + j][level]);
      }
    }
  }

  // Returns the first level with enough terms for a row whose largest rho^2 in this strip is
  // `largest`, or the last level if none has.
  WL_INLINE Index level_for(const T* row_reach, T largest) const {
    Index level = 0;
    while (level < length(reach) - 1 && largest > row_reach[level] * reach[level]) {
      ++level;
    }
    return level;
  }
};

template <class T>
WL_INLINE void sum_terms(const T* row, const T* strip, Index terms,
                         const std::array<T, kWidth<T>>& rho, Index count, T* lost, T* rate) {
  std::array<T, kWidth<T>> sums{};
  std::array<T, kWidth<T>> rates{};
  for (Index k = terms - 1; k >= 0; --k) {
#pragma omp simd
    for (Index j = 0; j < kWidth<T>; ++j) {
      mehler_step(row[k] * strip[k * kWidth<T> + j], rho[j], sums[j], rates[j]);
    }
  }
  for (Index j = 0; j < count; ++j) {
    lost[j] = 1 - sums[j] * rho[j];
    rate[j] = rates[j] * rho[j] + sums[j];
  }
}

}  // namespace

template <class T>
Index mehler_series(Matrix<const T> rho, const SeriesRows<T>& rows, const SeriesRows<T>& columns,
                    std::span<const Index> levels, int threads, Matrix<T> lost, Matrix<T> rate) {
  std::atomic<Index> unreached{0};
  const Index top = length(levels) - 1;
  parallel_for(rho.columns, kWidth<T>, threads, [&](Index first, Index end) {
    const Index count = end - first;
    const Strip<T> strip(columns, first, count);
    vectorised([&]() WL_LAMBDA {
      std::array<T, kWidth<T>> values{};
      for (Index i = 0; i < rho.rows; ++i) {
        __builtin_prefetch(rho[std::min(i + 4, rho.rows - 1)] + first);
        T largest = 0;
#pragma omp simd reduction(max : largest)
        for (Index j = 0; j < count; ++j) {
          values[j] = rho[i][first + j];
          // In this order a NaN is passed over: the unused half of a diagonal tile may hold some.
          largest = square(values[j]) > largest ? square(values[j]) : largest;
        }
        const T* reach = rows.reach[i];
        const Index level = strip.level_for(reach, largest);
        sum_terms(rows.coefficients[i], strip.coefficients.data(), levels[level], values, count,
                  lost[i] + first, rate[i] + first);
        for (Index j = 0; level == top && j < count; ++j) {
          if (square(values[j]) > reach[top] * columns.reach[first + j][top]) {
            lost[i][first + j] = std::numeric_limits<T>::quiet_NaN();
            ++unreached;
          }
        }
      }
    });
  });
  return unreached;
}

template Index mehler_series(Matrix<const float>, const SeriesRows<float>&,
                             const SeriesRows<float>&, std::span<const Index>, int, Matrix<float>,
                             Matrix<float>);
template Index mehler_series(Matrix<const double>, const SeriesRows<double>&,
                             const SeriesRows<double>&, std::span<const Index>, int, Matrix<double>,
                             Matrix<double>);

}  // namespace widelimit
