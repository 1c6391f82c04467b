#include "kernels/kernel_map.hpp"

#include <algorithm>
#include <cmath>

#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {
namespace {

constexpr Index kStrip = 256;  // entries that stay in the first-level cache through all layers

template <class T>
struct Layer {
  LayerKind kind;
  LayerConstants<T> constants;
};

// Up to kStrip consecutive entries of one row of a tile.
template <class T>
struct Strip {
  T* rho;
  T* gap;
  T* ntk;
  const T* lost;
  const T* rate;
  Index count;
};

// `scratch` stands in for the arrays that the tile does not have.
template <class T>
WL_INLINE Strip<T> strip_at(const Tile<T>& tile, Index i, Index j, T* scratch) {
  const bool given = tile.lost.data != nullptr;
  return {tile.rho[i] + j,
          tile.gap.data != nullptr ? tile.gap[i] + j : scratch,
          tile.ntk[i] + j,
          given ? tile.lost[i] + j : scratch,
          given ? tile.rate[i] + j : scratch,
          std::min(kStrip, tile.rho.columns - j)};
}

template <LayerKind kKind, class T>
WL_INLINE void advance_strip(const Strip<T> strip, const LayerConstants<T> layer, const T* row,
                             const T* columns, Index stride) {
  std::array<T, kFieldCount> fields{};
  for (Index field = 0; field < kFieldCount; ++field) {
    fields[field] = row[field * stride];
  }
  const RowView<T> u{fields.data(), 1};
  // Short loops overlap their iterations better than one long chain of dependent steps.
  alignas(64) std::array<T, kStrip> angles;  // NOLINT(*-member-init): written before it is read
  alignas(64) std::array<T, kStrip> roots;   // NOLINT(*-member-init)
  if constexpr (kHasArc<kKind>) {
    WL_INDEPENDENT
    for (Index j = 0; j < strip.count; ++j) {
      const Arc<T> arc =
          arc_of<kKind, T>({strip.rho[j], strip.gap[j], 0}, u, {columns + j, stride});
      angles[j] = arc.angle;
      roots[j] = arc.root;
    }
  }
  WL_INDEPENDENT
  for (Index j = 0; j < strip.count; ++j) {
    const RowView<T> v{columns + j, stride};
    const Arc<T> arc = kHasArc<kKind> ? Arc<T>{angles[j], roots[j]} : Arc<T>{};
    const Expectations<T> expected = expectations<kKind>({strip.rho[j], strip.gap[j], 0}, arc, u, v,
                                                         layer, strip.lost + j, strip.rate + j);
    const Entry<T> next =
        next_entry<T>(expected, kKind == LayerKind::input ? T(0) : strip.ntk[j], u, v, layer);
    strip.rho[j] = next.rho;
    strip.gap[j] = next.gap;
    strip.ntk[j] = next.ntk;
  }
}

template <class T>
WL_INLINE void advance_row(std::span<const Layer<T>> layers, Matrix<const T> table,
                           const Strip<T>& strip, Index row, Index column, bool last) {
  for (Index l = 0; l < length(layers); ++l) {
    const T* fields = table[l * kFieldCount];
    with_layer(layers[l].kind, [&](auto tag) WL_LAMBDA {
      advance_strip<decltype(tag)::value>(strip, layers[l].constants, fields + row, fields + column,
                                          table.stride);
    });
  }
  if (last) {
    const T* scales = table[(length(layers) - 1) * kFieldCount + kScale];
    const T scale = scales[row];
    WL_INDEPENDENT
    for (Index j = 0; j < strip.count; ++j) {
      strip.rho[j] *= scale * scales[column + j];
    }
  }
}

// What a smooth closed form needs of one row: kFirst, kSecond, and E sigma - sigma(0).
struct ClosedFormRow {
  double first;
  double second;
  double unit;  // Cov(sigma(u), sigma(v)) is unit_u unit_v times the formula's covariance
  double mean_shift;
};

ClosedFormRow closed_form_row(LayerKind kind, double scale) {
  if (kind == LayerKind::erf) {
    const double hypotenuse = std::hypot(kInverseRootTwo, scale);
    return {scale / hypotenuse, kInverseRootTwo / hypotenuse, 1, 0};
  }
  if (kind == LayerKind::gelu) {
    const double hypotenuse = std::hypot(1.0, scale);
    return {scale / hypotenuse, 1 / hypotenuse, scale,
            kInverseRootTwoPi * scale * (scale / hypotenuse)};
  }
  return {scale, 0, 1, kind == LayerKind::cos ? std::expm1(-0.5 * scale * scale) : 0};
}

std::array<double, kRowMomentCount> row_moments(LayerKind kind, double parameter, double scale) {
  if (kind == LayerKind::linear || kind == LayerKind::hinge) {
    const double slope = kind == LayerKind::linear ? 1 : parameter;
    const double mean = (1 - slope) * kInverseRootTwoPi;
    const double power = 0.5 * (1 + slope * slope);
    return {0, 0, 1, scale * std::sqrt(power - mean * mean), scale * mean, power};
  }
  const ClosedFormRow row = closed_form_row(kind, scale);
  const std::array<double, 2> fields{row.first, row.second};
  const RowView<double> u{fields.data(), 1};
  Smooth<double> own{};
  with_layer<static_cast<int>(LayerKind::erf)>(kind, [&](auto tag) {
    constexpr LayerKind kKind = decltype(tag)::value;
    const Entry<double> itself{1, 0, 0};
    own = smooth_layer<kKind>(itself, arc_of<kKind>(itself, u, u), u, u);
  });
  const double root = std::sqrt(own.covariance);
  return {row.first,       row.second,     root > 0 ? 1 / root : 0,
          row.unit * root, row.mean_shift, own.slopes};
}

}  // namespace

template <class T>
void advance_tile(Matrix<const double> layers, Matrix<const T> table, const Tile<T>& tile,
                  bool last, int threads) {
  std::vector<Layer<T>> prepared;
  for (Index l = 0; l < layers.rows; ++l) {
    const auto kind = static_cast<LayerKind>(static_cast<int>(layers[l][0]));
    prepared.push_back({kind, layer_constants<T>(kind, layers[l])});
  }
  const bool upper = tile.first_row == tile.first_column;
  parallel_for(tile.rho.rows, 64, threads, [&](Index begin, Index end) {
    vectorised([&]() WL_LAMBDA {
      alignas(64) std::array<T, kStrip> gap{};
      for (Index i = begin; i < end; ++i) {
        for (Index j = upper ? i / 8 * 8 : 0; j < tile.rho.columns; j += kStrip) {
          const Strip<T> strip = strip_at(tile, i, j, gap.data());
          advance_row<T>(prepared, table, strip, tile.first_row + i, tile.first_column + j, last);
        }
      }
    });
  });
}

template <class T>
void mirror(Matrix<const T> source, Matrix<T> target) {
  constexpr Index block = 64 / sizeof(T);  // one cache line
  const bool in_place = source.data == target.data;
  for (Index first = 0; first < target.rows; first += block) {
    const Index last = std::min(target.rows, first + block);
    for (Index j = 0; j < (in_place ? last : target.columns); ++j) {
      // Neither access pattern is one that the processor foresees.
      __builtin_prefetch(source[std::min(j + 16, source.rows - 1)] + last - 1);
      __builtin_prefetch(target[std::min(last + j % block, target.rows - 1)] + j, 1, 2);
      for (Index i = in_place ? std::max(first, j + 1) : first; i < last; ++i) {
        target[i][j] = source[j][i];
      }
    }
  }
}

template void advance_tile(Matrix<const double>, Matrix<const float>, const Tile<float>&, bool,
                           int);
template void advance_tile(Matrix<const double>, Matrix<const double>, const Tile<double>&, bool,
                           int);
template void mirror(Matrix<const float>, Matrix<float>);
template void mirror(Matrix<const double>, Matrix<double>);

void closed_form_rows(LayerKind kind, double parameter, std::span<const double> scales,
                      Matrix<double> moments) {
  for (Index i = 0; i < length(scales); ++i) {
    const auto row = row_moments(kind, parameter, scales[i]);
    for (Index field = 0; field < kRowMomentCount; ++field) {
      moments[field][i] = row[field];
    }
  }
}

}  // namespace widelimit
