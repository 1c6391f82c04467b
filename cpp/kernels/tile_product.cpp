#include "kernels/tile_product.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {
namespace {

constexpr Index kGroup = 5;  // vectors whose running sums fit in registers together
// At most this many columns, rows and vectors are processed at a time, so that they stay in cache.
constexpr Index kPatchColumns = 1024;
constexpr Index kBandRows = 16;
constexpr Index kMostVectors = 50;
constexpr double kLeastShare = 1e6;  // the least work for a thread, as cost_of_a_row counts it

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

// Multiplies tiles by the vectors, a band of rows at a time. The band stays in cache while each
// group of vectors meets it, once for the direct product and once for the transposed one.
//
// Columns are taken in slices of one register. If they do not divide evenly, the last slice
// overlaps the one before, since a whole load is far quicker than part of one.
template <class T, Index kLanes>
class Multiplication {
 public:
  Multiplication(Matrix<const T> vectors, Matrix<double> result)
      : vectors_(vectors),
        result_(result),
        groups_((vectors.rows + kGroup - 1) / kGroup),
        inputs_(groups_ * kSlicesPerGroup),
        outputs_(groups_ * kSlicesPerGroup) {}

  WL_INLINE void add(const PlacedTile<T>& tile) {
    for (Index first = 0; first < tile.values.columns; first += kPatchColumns) {
      patch_ = tile;
      patch_.values.data += first;
      patch_.values.columns = std::min(kPatchColumns, tile.values.columns - first);
      patch_.column += first;
      add_patch();
    }
  }

 private:
  using Lanes [[gnu::vector_size(kLanes * sizeof(T))]] = T;
  // A tile's registers in each step of the inner loops. AVX-512 has twice as many to spare.
  static constexpr Index kLoads = sizeof(Lanes) == 64 ? 4 : 2;
  static constexpr Index kSlicesPerGroup = kPatchColumns / kLanes;
  static constexpr Index kSlicesInFirstCache = 4096 / sizeof(Lanes);

  // One slice of columns, for a group of vectors.
  struct alignas(sizeof(Lanes)) Slice {
    std::array<std::array<T, kLanes>, kGroup> values;
  };

  // The rows of a band and a group of vectors.
  struct Work {
    Index row;
    Index rows;
    Index vector;
  };

  [[nodiscard]] WL_INLINE Index whole_slices() const { return patch_.values.columns / kLanes; }
  [[nodiscard]] WL_INLINE Index rest() const { return patch_.values.columns % kLanes; }
  // The lanes of the last slice that overlap the one before.
  [[nodiscard]] WL_INLINE Index overlap() const {
    return whole_slices() == 0 ? 0 : kLanes - rest();
  }

  static WL_INLINE Slice* slices_of(std::vector<Slice>& slices, Index vector) {
    return slices.data() + vector / kGroup * kSlicesPerGroup;
  }

  WL_INLINE void load_last_slice(const T* row, Lanes& lanes) const {
    Lanes loaded{};
    if (whole_slices() == 0) {
      std::memcpy(&loaded, row, rest() * sizeof(T));
    } else {
      std::memcpy(&loaded, row + patch_.values.columns - kLanes, sizeof loaded);
    }
    lanes = loaded;
  }

  WL_INLINE void add_patch() {
    const Matrix<const T>& values = patch_.values;
    for (Index q = 0; q < vectors_.rows; ++q) {
      prepare_slices(q);
    }
    // The next band is fetched from memory evenly over all the passes through this one.
    const Index passes = groups_ * (Index{patch_.direct} + Index{patch_.transposed});
    const bool contiguous = values.stride == values.columns && passes > 0;
    prefetch_step_ = contiguous ? (kLoads * Index{sizeof(Lanes)} + passes - 1) / passes : 0;
    for (Index row = 0; row < values.rows; row += kBandRows) {
      const Index rows = std::min(kBandRows, values.rows - row);
      next_band_ = reinterpret_cast<std::uintptr_t>(values[row] + rows * values.columns);
      for (Index q = 0; q < vectors_.rows; q += kGroup) {
        add_group<kGroup>({row, rows, q});
      }
    }
    for (Index q = 0; patch_.transposed && q < vectors_.rows; ++q) {
      collect_slices(q);
    }
  }

  WL_INLINE void prepare_slices(Index q) {
    const Index whole = whole_slices();
    for (Index j = 0; patch_.transposed && j * kLanes < patch_.values.columns; ++j) {
      slices_of(outputs_, q)[j].values[q % kGroup] = {};
    }
    if (patch_.direct) {
      Slice* slices = slices_of(inputs_, q);
      const T* values = vectors_[q] + patch_.column;
      for (Index j = 0; j < whole; ++j) {
        std::memcpy(slices[j].values[q % kGroup].data(), values + j * kLanes, sizeof(Lanes));
      }
      if (rest() > 0) {
        auto& last = slices[whole].values[q % kGroup] = {};
        std::copy_n(values + whole * kLanes, rest(), last.begin() + overlap());
      }
    }
  }

  WL_INLINE void collect_slices(Index q) {
    const Index whole = whole_slices();
    const Slice* slices = slices_of(outputs_, q);
    double* totals = result_[q] + patch_.column;
    for (Index j = 0; j < whole; ++j) {
      const auto sums = slices[j].values[q % kGroup];
      for (Index lane = 0; lane < kLanes; ++lane) {
        totals[j * kLanes + lane] += sums[lane];
      }
    }
    for (Index lane = 0; lane < rest(); ++lane) {
      totals[whole * kLanes + lane] += slices[whole].values[q % kGroup][overlap() + lane];
    }
  }

  WL_INLINE void prefetch(std::uintptr_t& address, Index step) const {
    WL_UNROLLED
    for (Index line = 0; line < kLoads * Index{sizeof(Lanes)}; line += 64) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not run past its array
      __builtin_prefetch(reinterpret_cast<const void*>(address + line), 0, 2);
    }
    address += step;
  }

  template <Index kVectors>
  WL_INLINE void add_group(const Work& work) {
    if constexpr (kVectors > 1) {
      if (work.vector + kVectors > vectors_.rows) {
        add_group<kVectors - 1>(work);
        return;
      }
    }
    const Index whole = whole_slices();
    for (Index first = 0; patch_.direct && first < std::max<Index>(whole, 1);
         first += kSlicesInFirstCache) {
      for (Index row = work.row; row < work.row + work.rows; row += kLoads) {
        add_direct<kVectors>({row, std::min(kLoads, work.row + work.rows - row), work.vector},
                             first);
      }
    }
    if (patch_.transposed) {
      for (Index at = 0; at < work.rows * kVectors; ++at) {
        weights_[at / kVectors][at % kVectors] =
            vectors_[work.vector + at % kVectors][patch_.row + work.row + at / kVectors];
      }
      Index slice = 0;
      for (; slice + kLoads <= whole; slice += kLoads) {
        add_transposed<kVectors, kLoads, false>(work, slice);
      }
      for (; slice < whole; ++slice) {
        add_transposed<kVectors, 1, false>(work, slice);
      }
      if (rest() > 0) {
        add_transposed<kVectors, 1, true>(work, whole);
      }
    }
  }

  // Adds the products of up to kLoads rows, over some slices from `first` on.
  template <Index kVectors>
  WL_INLINE void add_direct(const Work& work, Index first) {
    std::array<const T*, kLoads> rows{};
    WL_UNROLLED
    for (Index i = 0; i < kLoads; ++i) {  // past the end, the last row repeats
      rows[i] = patch_.values[work.row + std::min(i, work.rows - 1)];
    }
    // As a template argument, Lanes would lose its attribute.
    Lanes sums[kVectors][kLoads]{};  // NOLINT(*-c-arrays)
    Lanes entries[kLoads]{};         // NOLINT(*-c-arrays)
    const Slice* slices = slices_of(inputs_, work.vector);
    const auto accumulate = [&](const Slice& slice) WL_LAMBDA {
      WL_UNROLLED
      for (Index q = 0; q < kVectors; ++q) {
        Lanes value;
        std::memcpy(&value, slice.values[q].data(), sizeof value);
        WL_KEEP_IN_REGISTER(value);
        WL_UNROLLED
        for (Index i = 0; i < kLoads; ++i) {
          sums[q][i] += entries[i] * value;
        }
      }
    };
    const Index stop = std::min(first + kSlicesInFirstCache, whole_slices());
    std::uintptr_t ahead = next_band_;
    for (Index j = first; j < stop; ++j) {
      prefetch(ahead, prefetch_step_);
      WL_UNROLLED
      for (Index i = 0; i < kLoads; ++i) {
        Lanes loaded;
        std::memcpy(&loaded, rows[i] + j * kLanes, sizeof loaded);
        entries[i] = loaded;
      }
      accumulate(slices[j]);
    }
    next_band_ = ahead;
    if (stop == whole_slices() && rest() > 0) {
      WL_UNROLLED
      for (Index i = 0; i < kLoads; ++i) {
        load_last_slice(rows[i], entries[i]);
      }
      accumulate(slices[stop]);
    }
    WL_UNROLLED
    for (Index at = 0; at < kVectors * kLoads; ++at) {
      if (at % kLoads < work.rows) {
        result_[work.vector + at / kLoads][patch_.row + work.row + at % kLoads] +=
            sum_of_lanes<T, kLanes>(sums[at / kLoads][at % kLoads]);
      }
    }
  }

  // Adds the band's transposed product to kSlices slices, from `first` on.
  template <Index kVectors, Index kSlices, bool kLast>
  WL_INLINE void add_transposed(const Work& work, Index first) {
    Slice* slices = slices_of(outputs_, work.vector) + first;
    Lanes sums[kVectors][kSlices]{};  // NOLINT(*-c-arrays)
    const T* row = patch_.values[work.row];
    const Index stride = patch_.values.stride;
    const Index step = prefetch_step_;
    std::uintptr_t ahead = next_band_;
#pragma GCC unroll 4
    for (const auto& weights : std::span(weights_).first(work.rows)) {
      prefetch(ahead, step);
      Lanes entries[kSlices];  // NOLINT(*-c-arrays, *-member-init)
      WL_UNROLLED
      for (Index j = 0; j < kSlices; ++j) {
        Lanes loaded;
        if constexpr (kLast) {
          load_last_slice(row, loaded);
        } else {
          std::memcpy(&loaded, row + (first + j) * kLanes, sizeof loaded);
        }
        entries[j] = loaded;
      }
      WL_UNROLLED
      for (Index at = 0; at < kVectors * kSlices; ++at) {
        sums[at / kSlices][at % kSlices] += entries[at % kSlices] * weights[at / kSlices];
      }
      row += stride;
    }
    next_band_ = ahead;
    WL_UNROLLED
    for (Index at = 0; at < kVectors * kSlices; ++at) {
      T* stored = slices[at % kSlices].values[at / kSlices].data();
      Lanes total;
      std::memcpy(&total, stored, sizeof total);
      total += sums[at / kSlices][at % kSlices];
      std::memcpy(stored, &total, sizeof total);
    }
  }

  Matrix<const T> vectors_;
  Matrix<double> result_;
  Index groups_;
  std::vector<Slice> inputs_;   // the vectors, over the patch's columns
  std::vector<Slice> outputs_;  // the transposed product so far
  // A group's entries for a band's rows, side by side, so that one register addresses them all.
  std::array<std::array<T, kGroup>, kBandRows> weights_{};
  PlacedTile<T> patch_;
  std::uintptr_t next_band_ = 0;  // the address to prefetch next, which may lie past the tile
  Index prefetch_step_ = 0;       // in bytes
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
