#include "training/stack_product.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "support/denormals.hpp"
#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {
namespace {

constexpr Index kRows = 6;           // rows in a tile of the product, whose sums fill the registers
constexpr Index kGatheredRows = 48;  // rows of `left` that are processed as one group
// The size of a packed block of `right`, which stays in the second-level cache.
constexpr Index kPackedBytes = Index{512} * 1024;
// The size of a strip of the product, which stays in the first-level cache.
constexpr Index kStripBytes = Index{24} * 1024;
constexpr Index kPanelBytes = 256;    // the size of one row of the widest tile
constexpr double kThreadFlops = 2e7;  // the least work that is worth starting a thread for
constexpr double kPoolFlops = 2e6;    // the least work that is worth waking a pool's thread for

Index pieces_of(Index count, Index size) { return (count + size - 1) / size; }

// Returns a size that cuts `count` into nearly equal pieces of at most `most`, rounded up to a
// multiple of `unit`.
Index even_piece(Index count, Index most, Index unit) {
  return pieces_of(pieces_of(count, pieces_of(count, most)), unit) * unit;
}

template <class T>
struct alignas(64) Workspace {
  std::array<T, kPackedBytes / sizeof(T)> packed;
  std::array<T, kStripBytes / sizeof(T)> strip;
  std::array<T, kGatheredRows * kWholeDepth> gathered;
};

struct Span {
  Index begin;
  Index count;
};

template <class T, Index kBytes>
struct Tiles {
  using Lanes [[gnu::vector_size(kBytes)]] = T;
  using Four [[gnu::vector_size(4 * sizeof(T))]] = T;
  static constexpr Index kLanes = kBytes / sizeof(T);
  static constexpr Index kVectors = kBytes == 64 ? 4 : 2;  // AVX-512 has twice the registers
  static constexpr Index kWidth = kLanes * kVectors;

  // Transposes a 4 x 4 block, whose source rows are `stride` apart, into four rows of a panel.
  static WL_INLINE void transpose(const T* source, Index stride, T* target) {
    Four a;
    Four b;
    Four c;
    Four d;
    std::memcpy(&a, source, sizeof a);
    std::memcpy(&b, source + stride, sizeof a);
    std::memcpy(&c, source + 2 * stride, sizeof a);
    std::memcpy(&d, source + 3 * stride, sizeof a);
    const Four e{a[0], b[0], a[1], b[1]};
    const Four f{a[2], b[2], a[3], b[3]};
    const Four g{c[0], d[0], c[1], d[1]};
    const Four h{c[2], d[2], c[3], d[3]};
    a = Four{e[0], e[1], g[0], g[1]};
    b = Four{e[2], e[3], g[2], g[3]};
    c = Four{f[0], f[1], h[0], h[1]};
    d = Four{f[2], f[3], h[2], h[3]};
    std::memcpy(target, &a, sizeof a);
    std::memcpy(target + kWidth, &b, sizeof a);
    std::memcpy(target + 2 * kWidth, &c, sizeof a);
    std::memcpy(target + 3 * kWidth, &d, sizeof a);
  }

  // Copies `block` into panels of kWidth columns, with zeros after the last column.
  static WL_INLINE void pack(const Stack<const T> block, T* packed) {
    const Index depth = block.rows;
    const auto place = [=](Index k, Index j) WL_LAMBDA {
      return packed + j / kWidth * depth * kWidth + k * kWidth + j % kWidth;
    };
    Index done = 0;
    if (block.columns % kWidth != 0) {
      std::fill_n(place(0, block.columns / kWidth * kWidth), depth * kWidth, T(0));
    }
    if (block.column_stride == 1) {
      done = block.columns / kLanes * kLanes;
      for (Index k = 0; k < depth; ++k) {
        const T* ahead = block.at(0, std::min(k + 4, depth - 1), 0);
        for (Index j = 0; j < done; j += kLanes) {
          __builtin_prefetch(ahead + j);
          std::memcpy(place(k, j), block.at(0, k, 0) + j, kBytes);
        }
      }
    } else if (block.row_stride == 1 && depth >= 4) {
      done = block.columns / 4 * 4;
      for (Index j = 0; j < done; j += 4) {
        for (Index k = 0; k < depth; k += 4) {
          const Index from = std::min(k, depth - 4);  // the last four may overlap those before
          transpose(block.at(0, 0, j) + from, block.column_stride, place(from, j));
        }
      }
    }
    for (Index j = done; j < block.columns; ++j) {
      for (Index k = 0; k < depth; ++k) {
        *place(k, j) = *block.at(0, k, j);
      }
    }
  }

  // The inner kernel: multiplies kRows rows of `left` by one panel, using the fewest registers in
  // each row (at most kUsed) that cover `columns`.
  template <Index kUsed>
  static WL_INLINE void tile(const std::array<const T*, kRows>& rows, Index step, Index depth,
                             const T* panel, Index columns, T* out, Index out_stride) {
    if constexpr (kUsed > 1) {
      if (columns <= (kUsed - 1) * kLanes) {
        tile<kUsed - 1>(rows, step, depth, panel, columns, out, out_stride);
        return;
      }
    }
    Lanes sums[kRows][kUsed]{};  // NOLINT(*-c-arrays): a template argument loses its attribute
    for (Index at = 0; depth > 0; --depth, at += step, panel += kWidth) {
      Lanes entries[kUsed];  // NOLINT(*-c-arrays)
      WL_UNROLLED
      for (Index v = 0; v < kUsed; ++v) {
        Lanes loaded;
        std::memcpy(&loaded, panel + v * kLanes, kBytes);
        entries[v] = loaded;
      }
      WL_UNROLLED
      for (Index i = 0; i < kRows; ++i) {
        const T factor = rows[i][at];
        WL_UNROLLED
        for (Index v = 0; v < kUsed; ++v) {
          sums[i][v] += entries[v] * factor;
        }
      }
    }
    WL_UNROLLED
    for (Index at = 0; at < kRows * kUsed; ++at) {
      const Lanes sum = sums[at / kUsed][at % kUsed];
      std::memcpy(out + at / kUsed * out_stride + at % kUsed * kLanes, &sum, kBytes);
    }
  }

  // strip = left @ the packed block. Past the end of `left`, its last row repeats.
  static WL_INLINE void multiply(const Stack<const T> left, const T* packed, Matrix<T> strip) {
    for (Index first = 0; first < strip.rows; first += kRows) {
      std::array<const T*, kRows> rows{};
      WL_UNROLLED
      for (Index i = 0; i < kRows; ++i) {
        rows[i] = left.at(0, std::min(first + i, strip.rows - 1), 0);
      }
      for (Index j = 0; j < strip.columns; j += kWidth) {
        tile<kVectors>(rows, left.column_stride, left.columns, packed + j * left.columns,
                       strip.columns - j, strip[first] + j, strip.stride);
      }
    }
  }
};

template <class T>
Stack<const T> part(Stack<const T> stack, Index copy, Span rows, Span columns) {
  stack.data = stack.at(copy, rows.begin, columns.begin);
  stack.rows = rows.count;
  stack.columns = columns.count;
  return stack;
}

// Copies rows of a transposed `left` into a compact buffer. In place, the entries that a tile reads
// are a long stride apart, and so compete for a few cache sets.
template <class T>
Stack<const T> gather(const Stack<const T>& left, T* target) {
  vectorised([&]() WL_LAMBDA {
    for (Index k = 0; k < left.columns; ++k) {
      const T* const source = left.at(0, 0, k);
      if (left.rows == kGatheredRows) {
        std::memcpy(target + k * kGatheredRows, source, kGatheredRows * sizeof(T));
      } else {
        std::copy_n(source, left.rows, target + k * kGatheredRows);
      }
    }
  });
  return {target, 1, left.rows, left.columns, 0, 1, kGatheredRows};
}

template <class T>
void multiply_block(const Stack<const T>& left, const Stack<const T>& right, Index copy, Span rows,
                    Span columns, Index depth,
                    const std::function<void(const ProductStrip<T>&)>& take) {
  thread_local const std::unique_ptr<Workspace<T>> kept(new Workspace<T>);  // not zeroed
  Workspace<T>& space = *kept;
  const FlushedDenormals flushed;
  constexpr Index kPanel = kPanelBytes / sizeof(T);
  const Index stride = pieces_of(columns.count, kPanel) * kPanel;
  const Index strip_rows = length(space.strip) / stride / kRows * kRows;
  for (Index k = 0; k < right.rows; k += depth) {
    const Span inner{k, std::min(depth, right.rows - k)};
    with_register_bytes([&]<Index kBytes>() WL_LAMBDA {
      Tiles<T, kBytes>::pack(part(right, copy, inner, columns), space.packed.data());
    });
    for (Index first = 0; first < rows.count; first += kGatheredRows) {
      const Span group{rows.begin + first, std::min(kGatheredRows, rows.count - first)};
      Stack<const T> own = part(left, copy, group, inner);
      if (left.row_stride == 1 && left.column_stride > kGatheredRows && columns.count > kPanel) {
        own = gather(own, space.gathered.data());
      }
      for (Index i = 0; i < group.count; i += strip_rows) {
        const Index count = std::min(strip_rows, group.count - i);
        const Matrix<T> strip{space.strip.data(), count, columns.count, stride};
        with_register_bytes([&]<Index kBytes>() WL_LAMBDA {
          Tiles<T, kBytes>::multiply(part(own, 0, {i, count}, {0, inner.count}),
                                     space.packed.data(), strip);
        });
        take({copy,
              group.begin + i,
              columns.begin,
              {strip.data, count, columns.count, stride},
              k == 0});
      }
    }
  }
}

template <class T>
Stack<const T> transposed(Stack<const T> stack) {
  std::swap(stack.rows, stack.columns);
  std::swap(stack.row_stride, stack.column_stride);
  return stack;
}

// Computes out as (right^T @ left^T)^T, so that a large transposed `right` is read in place instead
// of being packed.
template <class T>
void multiply_turned(const Stack<const T>& left, const Stack<const T>& right, const Stack<T>& out,
                     int threads) {
  const auto take = [&](const ProductStrip<T>& strip) {
    const Matrix<const T> sums = strip.values;
    for (Index j = 0; j < sums.columns; ++j) {
      T* const target = out.at(strip.copy, strip.column + j, strip.row);
      for (Index i = 0; i < sums.rows; ++i) {
        target[i] = sums[i][j] + (strip.first ? T(0) : target[i]);
      }
    }
  };
  multiply_in_strips<T>(transposed(right), transposed(left), out.copies, threads, take);
}

}  // namespace

template <class T>
void multiply_in_strips(const Stack<const T>& left, const Stack<const T>& right, Index copies,
                        int threads, const std::function<void(const ProductStrip<T>&)>& take) {
  constexpr Index kPanel = kPanelBytes / sizeof(T);
  constexpr Index kWidest = kStripBytes / sizeof(T) / kRows;
  const Index rows = left.rows;
  const Index columns = right.columns;
  const double flops = 2.0 * static_cast<double>(copies * rows * columns * right.rows);
  const double worthwhile = ThreadPool::current() == nullptr ? kThreadFlops : kPoolFlops;
  const auto useful =
      static_cast<Index>(std::max(std::min<double>(flops / worthwhile, threads), 1.0));
  const Index shares = pieces_of(useful, copies);  // of each copy's product
  const Index depth = even_piece(right.rows, kWholeDepth, 1);
  // A tall result streams best from memory in whole rows, which takes a larger packed block.
  // Processors with AVX-512 have enough cache for that.
  const bool tall = columns < 2 * rows;
  const bool roomy = tall && active_instruction_set() == InstructionSet::avx512;
  const Index entries = kPackedBytes / sizeof(T) / (roomy ? 1 : 2);
  Index most = std::min(entries / depth, kWidest) / kPanel * kPanel;
  if (!tall) {  // so that no two threads pack the same block
    most = std::min(most, pieces_of(columns, shares * kPanel) * kPanel);
  }
  const Index width = even_piece(columns, most, kPanel);
  const Index across = pieces_of(columns, width);
  const Index height = even_piece(rows, pieces_of(rows, pieces_of(shares, across)), kRows);
  const Index down = pieces_of(rows, height);
  parallel_for(copies * across * down, 1, static_cast<int>(useful), [&](Index task, Index) {
    const Index row = task % down * height;
    const Index column = task / down % across * width;
    multiply_block(left, right, task / down / across, {row, std::min(height, rows - row)},
                   {column, std::min(width, columns - column)}, depth, take);
  });
}

template <class T>
void multiply_stacks(const Stack<const T>& left, const Stack<const T>& right,
                     const Stack<const T>& bias, const Stack<T>& out, int threads) {
  if (right.row_stride == 1 && std::min(right.rows, right.columns) >= 4 * left.rows &&
      bias.data == nullptr) {
    multiply_turned(left, right, out, threads);
    return;
  }
  multiply_in_strips<T>(left, right, out.copies, threads, [&](const ProductStrip<T>& strip) {
    vectorised([&]() WL_LAMBDA {
      const Index count = strip.values.columns;
      const T* const start = bias.data == nullptr ? nullptr : bias.at(strip.copy, 0, strip.column);
      for (Index i = 0; i < strip.values.rows; ++i) {
        const T* const sums = strip.values[i];
        T* const target = out.at(strip.copy, strip.row + i, strip.column);
        const T* const before = strip.first ? start : target;
        if (before == nullptr) {
          std::copy_n(sums, count, target);
          continue;
        }
        WL_INDEPENDENT
        for (Index j = 0; j < count; ++j) {
          target[j] = before[j] + sums[j];
        }
      }
    });
  });
}

template void multiply_in_strips(const Stack<const float>&, const Stack<const float>&, Index, int,
                                 const std::function<void(const ProductStrip<float>&)>&);
template void multiply_in_strips(const Stack<const double>&, const Stack<const double>&, Index, int,
                                 const std::function<void(const ProductStrip<double>&)>&);
template void multiply_stacks(const Stack<const float>&, const Stack<const float>&,
                              const Stack<const float>&, const Stack<float>&, int);
template void multiply_stacks(const Stack<const double>&, const Stack<const double>&,
                              const Stack<const double>&, const Stack<double>&, int);

}  // namespace widelimit
