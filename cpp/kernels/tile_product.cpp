#include "kernels/tile_product.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "support/instruction_set.hpp"

namespace widelimit {
namespace {

constexpr Index kGroup = 5;  // vectors whose running sums fit in registers together

// One register's worth of columns, for a group of vectors.
template <class T, Index kLanes>
struct alignas(64) Slice {
  std::array<std::array<T, kLanes>, kGroup> vectors;
  std::array<std::array<T, kLanes>, kGroup> results;  // of the transposed product
};

// A few rows of the tile against a group of vectors.
template <class T, Index kLanes, Index kVectors, bool kBoth>
struct Panel {
  using Lanes [[gnu::vector_size(kLanes * sizeof(T))]] = T;
  static constexpr Index kRows = sizeof(Lanes) == 64 ? 4 : 2;  // AVX-512 has twice the registers

  std::array<const T*, kRows> rows{};
  std::array<std::array<T, kRows>, kVectors> weights{};  // the transposed product's vectors
  // As a template argument, Lanes would lose its attribute.
  Lanes sums[kVectors][kRows]{};  // NOLINT(*-c-arrays)

  WL_INLINE void add(Index first, Index count, Slice<T, kLanes>& slice) {
    Lanes entries[kRows]{};  // NOLINT(*-c-arrays)
    WL_UNROLLED
    for (Index i = 0; i < kRows; ++i) {
      Lanes loaded{};
      std::memcpy(&loaded, rows[i] + first, count * sizeof(T));
      entries[i] = loaded;
    }
    WL_UNROLLED
    for (Index q = 0; q < kVectors; ++q) {
      Lanes value;
      std::memcpy(&value, slice.vectors[q].data(), sizeof value);
      WL_UNROLLED
      for (Index i = 0; i < kRows; ++i) {
        sums[q][i] += entries[i] * value;
      }
      if constexpr (kBoth) {
        std::memcpy(&value, slice.results[q].data(), sizeof value);
        WL_UNROLLED
        for (Index i = 0; i < kRows; ++i) {
          value += entries[i] * weights[q][i];
        }
        std::memcpy(slice.results[q].data(), &value, sizeof value);
      }
    }
  }

  // `ahead` leads from each row to one that is needed next.
  WL_INLINE auto run(Index columns, Index ahead, Slice<T, kLanes>* slice) {
    Index first = 0;
    for (; first + kLanes <= columns; first += kLanes) {
      WL_UNROLLED
      for (Index i = 0; i < kRows; ++i) {
        __builtin_prefetch(rows[i] + ahead + first, 0, 2);
      }
      add(first, kLanes, *slice++);
    }
    if (first < columns) {
      add(first, columns - first, *slice);
    }
    std::array<std::array<T, kRows>, kVectors> totals{};
    WL_UNROLLED
    for (Index at = 0; at < kVectors * kRows; ++at) {
      const Lanes sum = sums[at / kRows][at % kRows];
      WL_UNROLLED
      for (Index lane = 0; lane < kLanes; ++lane) {
        totals[at / kRows][at % kRows] += sum[lane];
      }
    }
    return totals;
  }
};

template <class T, Index kLanes, bool kBoth>
class Multiplication {
 public:
  Multiplication(Matrix<const T> tile, const TileProduct<T>& direct,
                 const TileProduct<T>& transposed)
      : tile_(tile),
        direct_(direct),
        transposed_(transposed),
        slices_per_group_((tile.columns + kLanes - 1) / kLanes),
        slices_((direct.vectors.rows + kGroup - 1) / kGroup * slices_per_group_) {}

  WL_INLINE void run() {
    const Index count = direct_.vectors.rows;
    for (Index q = 0; q < count; ++q) {
      for (Index j = 0; j < tile_.columns; j += kLanes) {
        std::copy_n(direct_.vectors[q] + j, std::min(kLanes, tile_.columns - j),
                    slices_of(q)[j / kLanes].vectors[q % kGroup].begin());
      }
    }
    for (Index row = 0; row < tile_.rows; row += Panel<T, kLanes, 1, kBoth>::kRows) {
      for (Index q = 0; q < count; q += kGroup) {
        run_panel<kGroup>(row, q);
      }
    }
    for (Index q = 0; q < transposed_.result.rows; ++q) {
      for (Index j = 0; j < tile_.columns; j += kLanes) {
        std::copy_n(slices_of(q)[j / kLanes].results[q % kGroup].begin(),
                    std::min(kLanes, tile_.columns - j), transposed_.result[q] + j);
      }
    }
  }

 private:
  WL_INLINE Slice<T, kLanes>* slices_of(Index vector) {
    return slices_.data() + vector / kGroup * slices_per_group_;
  }

  template <Index kVectors>
  WL_INLINE void run_panel(Index row, Index vector) {
    if constexpr (kVectors > 1) {
      if (vector + kVectors > direct_.vectors.rows) {
        run_panel<kVectors - 1>(row, vector);
        return;
      }
    }
    Panel<T, kLanes, kVectors, kBoth> panel;
    constexpr Index kRows = decltype(panel)::kRows;
    const Index rows = std::min(kRows, tile_.rows - row);
    WL_UNROLLED
    for (Index i = 0; i < kRows; ++i) {  // past the end, the last row repeats with no weight
      panel.rows[i] = tile_[row + std::min(i, rows - 1)];
      WL_UNROLLED
      for (Index q = 0; q < kVectors; ++q) {
        panel.weights[q][i] = kBoth && i < rows ? transposed_.vectors[vector + q][row + i] : T(0);
      }
    }
    const Index ahead = row + 2 * kRows <= tile_.rows ? kRows * tile_.stride : 0;
    const auto totals = panel.run(tile_.columns, ahead, slices_of(vector));
    for (Index q = 0; q < kVectors; ++q) {
      std::copy_n(totals[q].begin(), rows, direct_.result[vector + q] + row);
    }
  }

  Matrix<const T> tile_;
  TileProduct<T> direct_;
  TileProduct<T> transposed_;
  Index slices_per_group_;
  std::vector<Slice<T, kLanes>> slices_;
};

}  // namespace

template <class T>
void multiply_tile(Matrix<const T> tile, const TileProduct<T>& direct,
                   const TileProduct<T>& transposed) {
  with_register_bytes([&]<Index kBytes>() WL_LAMBDA {
    if (transposed.vectors.rows > 0) {
      Multiplication<T, kBytes / sizeof(T), true>(tile, direct, transposed).run();
    } else {
      Multiplication<T, kBytes / sizeof(T), false>(tile, direct, transposed).run();
    }
  });
}

template void multiply_tile(Matrix<const float>, const TileProduct<float>&,
                            const TileProduct<float>&);
template void multiply_tile(Matrix<const double>, const TileProduct<double>&,
                            const TileProduct<double>&);

}  // namespace widelimit
