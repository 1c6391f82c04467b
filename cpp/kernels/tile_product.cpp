#include "kernels/tile_product.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <vector>

#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {
namespace {

constexpr Index kGroup = 5;  // vectors whose running sums fit in registers together
// At most this many columns and vectors are processed at a time, so that they stay in cache.
constexpr Index kPatchColumns = 1024;
constexpr Index kMostVectors = 50;
constexpr double kLeastShare = 1e6;  // the least work for a thread, as cost_of_a_row counts it

// One register's worth of columns, for a group of vectors.
template <class T, Index kLanes>
struct alignas(64) Slice {
  std::array<std::array<T, kLanes>, kGroup> vectors;
  std::array<std::array<T, kLanes>, kGroup> results;  // of the transposed product
};

// Sums a register's lanes by adding its two halves repeatedly, in log2(kLanes) additions.
template <class T, Index kLanes, class Lanes>
WL_INLINE T sum_of_lanes(const Lanes& lanes) {
  if constexpr (kLanes == 2) {
    return lanes[0] + lanes[1];
  } else {
    using Half [[gnu::vector_size(kLanes / 2 * sizeof(T))]] = T;
    Half halves[2];  // NOLINT(*-c-arrays)
    std::memcpy(&halves, &lanes, sizeof halves);
    return sum_of_lanes<T, kLanes / 2>(halves[0] + halves[1]);
  }
}

// The inner kernel: multiplies kRows rows of a tile by kVectors vectors, with the sums in
// registers.
template <class T, Index kLanes, Index kVectors, bool kDirect, bool kTransposed>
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
      if constexpr (kDirect) {
        std::memcpy(&value, slice.vectors[q].data(), sizeof value);
        WL_UNROLLED
        for (Index i = 0; i < kRows; ++i) {
          sums[q][i] += entries[i] * value;
        }
      }
      if constexpr (kTransposed) {
        std::memcpy(&value, slice.results[q].data(), sizeof value);
        WL_UNROLLED
        for (Index i = 0; i < kRows; ++i) {
          value += entries[i] * weights[q][i];
        }
        std::memcpy(slice.results[q].data(), &value, sizeof value);
      }
    }
  }

  // Returns the direct products, and adds the transposed ones to the slices. `ahead` is the offset
  // from each row to the one that should be prefetched.
  WL_INLINE auto run(Index columns, Index ahead, Slice<T, kLanes>* slice) {
    Index first = 0;
    for (; first + kLanes <= columns; first += kLanes) {
      WL_UNROLLED
      for (Index i = 0; i < kRows; ++i) {
        __builtin_prefetch(rows[i] + ahead + first, 0, 2);
      }
      add(first, kLanes, *slice++);
    }
    if (columns < kLanes) {
      add(0, columns, *slice);
    } else if (first < columns) {
      add(columns - kLanes, kLanes, *slice);  // a whole load is far quicker than part of one
    }
    std::array<std::array<T, kRows>, kVectors> totals{};
    WL_UNROLLED
    for (Index at = 0; at < kVectors * kRows; ++at) {
      totals[at / kRows][at % kRows] = sum_of_lanes<T, kLanes>(sums[at / kRows][at % kRows]);
    }
    return totals;
  }
};

template <class T, Index kLanes>
class Multiplication {
 public:
  Multiplication(Matrix<const T> vectors, Matrix<double> result)
      : vectors_(vectors),
        result_(result),
        slices_((vectors.rows + kGroup - 1) / kGroup * kSlicesPerGroup) {}

  WL_INLINE void add(const PlacedTile<T>& tile) {
    for (Index first = 0; first < tile.values.columns; first += kPatchColumns) {
      PlacedTile<T> patch = tile;
      patch.values.data += first;
      patch.values.columns = std::min(kPatchColumns, tile.values.columns - first);
      patch.column += first;
      if (tile.direct && tile.transposed) {
        run<true, true>(patch);
      } else if (tile.direct) {
        run<true, false>(patch);
      } else if (tile.transposed) {
        run<false, true>(patch);
      }
    }
  }

 private:
  static constexpr Index kSlicesPerGroup = kPatchColumns / kLanes;

  WL_INLINE Slice<T, kLanes>* slices_of(Index vector) {
    return slices_.data() + vector / kGroup * kSlicesPerGroup;
  }

  template <bool kDirect, bool kTransposed>
  WL_INLINE void run(const PlacedTile<T>& patch) {
    const Index columns = patch.values.columns;
    const Index whole = columns / kLanes;
    const Index rest = columns % kLanes;
    const Index idle = whole == 0 ? 0 : kLanes - rest;  // lanes that overlap the slice before
    for (Index q = 0; q < vectors_.rows; ++q) {
      Slice<T, kLanes>* slices = slices_of(q);
      for (Index j = 0; kTransposed && j * kLanes < columns; ++j) {
        slices[j].results[q % kGroup] = {};
      }
      if constexpr (kDirect) {
        const T* values = vectors_[q] + patch.column;
        for (Index j = 0; j < whole; ++j) {
          std::memcpy(slices[j].vectors[q % kGroup].data(), values + j * kLanes,
                      kLanes * sizeof(T));
        }
        if (rest > 0) {
          auto& last = slices[whole].vectors[q % kGroup] = {};
          std::copy_n(values + whole * kLanes, rest, last.begin() + idle);
        }
      }
    }
    constexpr Index kRows = Panel<T, kLanes, 1, kDirect, kTransposed>::kRows;
    for (Index row = 0; row < patch.values.rows; row += kRows) {
      for (Index q = 0; q < vectors_.rows; q += kGroup) {
        run_panel<kGroup, kDirect, kTransposed>(patch, row, q);
      }
    }
    for (Index q = 0; kTransposed && q < vectors_.rows; ++q) {
      const Slice<T, kLanes>* slices = slices_of(q);
      double* totals = result_[q] + patch.column;
      for (Index j = 0; j < whole; ++j) {
        const auto sums = slices[j].results[q % kGroup];
        for (Index lane = 0; lane < kLanes; ++lane) {
          totals[j * kLanes + lane] += sums[lane];
        }
      }
      for (Index lane = 0; lane < rest; ++lane) {
        totals[whole * kLanes + lane] += slices[whole].results[q % kGroup][idle + lane];
      }
    }
  }

  template <Index kVectors, bool kDirect, bool kTransposed>
  WL_INLINE void run_panel(const PlacedTile<T>& patch, Index row, Index vector) {
    if constexpr (kVectors > 1) {
      if (vector + kVectors > vectors_.rows) {
        run_panel<kVectors - 1, kDirect, kTransposed>(patch, row, vector);
        return;
      }
    }
    Panel<T, kLanes, kVectors, kDirect, kTransposed> panel;
    constexpr Index kRows = decltype(panel)::kRows;
    const Matrix<const T>& tile = patch.values;
    const Index rows = std::min(kRows, tile.rows - row);
    WL_UNROLLED
    for (Index i = 0; i < kRows; ++i) {  // past the end, the last row repeats with no weight
      panel.rows[i] = tile[row + std::min(i, rows - 1)];
      WL_UNROLLED
      for (Index q = 0; q < kVectors; ++q) {
        panel.weights[q][i] =
            kTransposed && i < rows ? vectors_[vector + q][patch.row + row + i] : T(0);
      }
    }
    const Index ahead = row + 2 * kRows <= tile.rows ? kRows * tile.stride : 0;
    const auto totals = panel.run(tile.columns, ahead, slices_of(vector));
    for (Index q = 0; kDirect && q < kVectors; ++q) {
      for (Index i = 0; i < rows; ++i) {
        result_[vector + q][patch.row + row + i] += totals[q][i];
      }
    }
  }

  Matrix<const T> vectors_;
  Matrix<double> result_;
  std::vector<Slice<T, kLanes>> slices_;
};

// Returns a row's relative cost for one vector, by which work is divided among threads.
template <class T>
Index cost_of_a_row(const PlacedTile<T>& tile) {
  return std::max<Index>(1, tile.values.columns * (tile.direct && tile.transposed ? 3 : 2));
}

// Does one thread's share. With the rows of all the tiles laid end to end, it multiplies those
// whose cumulative cost starts in [begin, end).
template <class T>
void multiply_share(std::span<const PlacedTile<T>> tiles, Matrix<const T> vectors, Index begin,
                    Index end, Matrix<double> result) {
  with_register_bytes([&]<Index kBytes>() WL_LAMBDA {
    Multiplication<T, kBytes / sizeof(T)> product(vectors, result);
    Index spent = 0;
    for (PlacedTile<T> tile : tiles) {
      const Index cost = cost_of_a_row(tile);
      const Index first = std::clamp<Index>((begin - spent + cost - 1) / cost, 0, tile.values.rows);
      const Index stop = std::clamp<Index>((end - spent + cost - 1) / cost, 0, tile.values.rows);
      spent += cost * tile.values.rows;
      if (first < stop) {
        tile.values.data = tile.values[first];
        tile.values.rows = stop - first;
        tile.row += first;
        product.add(tile);
      }
    }
  });
}

template <class T>
void multiply_some(std::span<const PlacedTile<T>> tiles, Matrix<const T> vectors, int threads,
                   Matrix<double> result) {
  Index cost = 0;
  for (const PlacedTile<T>& tile : tiles) {
    cost += cost_of_a_row(tile) * tile.values.rows;
  }
  const auto worth = static_cast<Index>(static_cast<double>(cost * vectors.rows) / kLeastShare);
  const Index shares = std::clamp<Index>(worth, 1, std::max(threads, 1));
  if (tiles.size() == 1 && !tiles[0].transposed) {  // no two shares add to the same entry
    parallel_for(shares, 1, threads, [&](Index share, Index /*next*/) {
      multiply_share(tiles, vectors, cost * share / shares, cost * (share + 1) / shares, result);
    });
    return;
  }
  const Index size = result.rows * result.columns;
  std::vector<std::vector<double>> sums(shares);  // the first share adds to the result itself
  parallel_for(shares, 1, threads, [&](Index share, Index /*next*/) {
    sums[share].resize(share == 0 ? 0 : size);
    const Matrix<double> own{sums[share].data(), result.rows, result.columns, result.columns};
    multiply_share(tiles, vectors, cost * share / shares, cost * (share + 1) / shares,
                   share == 0 ? result : own);
  });
  parallel_for(result.rows, 1 + 65536 / (1 + shares * result.columns), static_cast<int>(shares),
               [&](Index begin, Index end) {
                 for (Index q = begin; q < end; ++q) {
                   for (Index share = 1; share < shares; ++share) {
                     const double* own = sums[share].data() + q * result.columns;
                     std::transform(own, own + result.columns, result[q], result[q], std::plus<>());
                   }
                 }
               });
}

}  // namespace

template <class T>
void multiply_tiles(std::span<const PlacedTile<T>> tiles, Matrix<const T> vectors, int threads,
                    Matrix<double> result) {
  for (Index first = 0; first < vectors.rows; first += kMostVectors) {
    const Index count = std::min(kMostVectors, vectors.rows - first);
    multiply_some<T>(tiles, {vectors[first], count, vectors.columns, vectors.stride}, threads,
                     {result[first], count, result.columns, result.stride});
  }
}

template void multiply_tiles(std::span<const PlacedTile<float>>, Matrix<const float>, int,
                             Matrix<double>);
template void multiply_tiles(std::span<const PlacedTile<double>>, Matrix<const double>, int,
                             Matrix<double>);

}  // namespace widelimit
