// The GPU's element-wise maps. gpu.py puts the headers of cpp/formulas in front of this file,
// and compiles it once with Real as float and once as double.

namespace widelimit {

// Every kernel is a grid-stride loop. Its first argument, `count`, is the size of its main array.
WL_INLINE Index first_item() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }
WL_INLINE Index item_stride() { return Index(gridDim.x) * blockDim.x; }

extern "C" __global__ void activation_map(Index count, Index formula, double parameter,
                                          Real* values, Real* slopes) {
  for (Index i = first_item(); i < count; i += item_stride()) {
    with_formula(static_cast<Formula>(formula), [&](auto tag) {
      const Activated<Real> result = activate<decltype(tag)::value>(values[i], Real(parameter));
      values[i] = result.value;
      slopes[i] = result.slope;
    });
  }
}

extern "C" __global__ void update_map(Index count, Index rule, double rate, double gradient_scale,
                                      double decay, double shrink, double beta1, double beta2,
                                      double epsilon, Real* values, Real* first, Real* second,
                                      const Real* gradient) {
  const auto step = step_of<Real>(rate, gradient_scale, decay, shrink, beta1, beta2, epsilon);
  for (Index i = first_item(); i < count; i += item_stride()) {
    with_rule(static_cast<Rule>(rule), [&](auto tag) {
      update<decltype(tag)::value>(step, gradient[i], values[i], first[i], second[i]);
    });
  }
}

// As score_rows in cpp/training/row_maps.cpp.
extern "C" __global__ void score_map(Index count, Index kind, Real* outputs, Index columns,
                                     const Real* targets, Index target_columns, double scale,
                                     double* scores) {
  const Index rows = count / columns;
  for (Index i = first_item(); i < rows; i += item_stride()) {
    const Score<Real> score = score_row(static_cast<LossKind>(kind), outputs + i * columns, columns,
                                        targets + i * target_columns, target_columns, Real(scale));
    scores[i] = score.loss;
    scores[rows + i] = score.wrong ? 1 : 0;
  }
}

// As error_chances in cpp/curves/error_rate.cpp.
extern "C" __global__ void error_map(Index count, Index steps, const double* outputs, Index columns,
                                     const double* targets, const double* variances,
                                     double* errors) {
  const NoiseRule rule = noise_rule();
  for (Index i = first_item(); i < count; i += item_stride()) {
    const Index label = class_of(targets + i / steps * columns, columns);
    errors[i] =
        error_chance(outputs + i * columns, columns, label, variances[i], rule, ByFormula{});
  }
}

extern "C" __global__ void dropout_map(Index count, Real* values, Index per_copy, const Index* keys,
                                       Index mask, double rate) {
  const auto threshold = static_cast<unsigned>(rate * 4294967296.0);
  for (Index i = first_item(); i < count; i += item_stride()) {
    values[i] = dropped_out(values[i], static_cast<unsigned>(i % per_copy),
                            mask_key(keys[i / per_copy], mask), threshold, Real(1 / (1 - rate)));
  }
}

// As advance_tile in cpp/kernels/kernel_map.cpp. `gap`, `lost` and `rate` are contiguous.
extern "C" __global__ void advance_tile(Index count, Index columns, const double* layers,
                                        Index layer_count, const Real* table, Index table_stride,
                                        Index first_row, Index first_column, Real* rho,
                                        Index rho_stride, Real* ntk, Index ntk_stride, Real* gap,
                                        Index has_gap, const Real* lost, const Real* rate,
                                        Index last) {
  for (Index item = first_item(); item < count; item += item_stride()) {
    const Index i = item / columns;
    const Index j = item % columns;
    Entry<Real> entry{rho[i * rho_stride + j], has_gap != 0 ? gap[item] : Real(0),
                      ntk[i * ntk_stride + j]};
    Real scale = 1;
    for (Index l = 0; l < layer_count; ++l) {
      const auto kind = static_cast<LayerKind>(static_cast<int>(layers[kLayerSettings * l]));
      const LayerConstants<Real> layer = layer_constants<Real>(kind, layers + kLayerSettings * l);
      const Real* fields = table + l * kFieldCount * table_stride;
      const RowView<Real> u{fields + first_row + i, table_stride};
      const RowView<Real> v{fields + first_column + j, table_stride};
      with_layer(kind, [&](auto tag) {
        constexpr LayerKind kKind = decltype(tag)::value;
        const auto expected = expectations<kKind>(entry, arc_of<kKind>(entry, u, v), u, v, layer,
                                                  lost + item, rate + item);
        entry = next_entry(expected, kind == LayerKind::input ? Real(0) : entry.ntk, u, v, layer);
      });
      scale = u[kScale] * v[kScale];
    }
    rho[i * rho_stride + j] = last != 0 ? entry.rho * scale : entry.rho;
    ntk[i * ntk_stride + j] = entry.ntk;
    if (has_gap != 0) {
      gap[item] = entry.gap;
    }
  }
}

// As mehler_series in cpp/kernels/mehler.cpp, with the columns' terms transposed. The caller must
// fill `lost` with NaN, which remains in the entries that need more terms than the last level.
extern "C" __global__ void mehler_series(Index count, Index columns, const Real* rho,
                                         Index rho_stride, const Real* row_terms,
                                         const Real* row_reach, const Real* column_terms,
                                         const Real* column_reach, const Index* levels,
                                         Index level_count, Real* lost, Real* rate) {
  const Index order = levels[level_count - 1];
  for (Index item = first_item(); item < count; item += item_stride()) {
    const Index i = item / columns;
    const Index j = item % columns;
    const Real value = rho[i * rho_stride + j];
    Index level = 0;
    while (level < level_count && square(value) > row_reach[i * level_count + level] *
                                                      column_reach[j * level_count + level]) {
      ++level;
    }
    if (level < level_count) {
      Real sum = 0;
      Real slope = 0;
      for (Index k = levels[level] - 1; k >= 0; --k) {
        mehler_step(row_terms[i * order + k] * column_terms[k * columns + j], value, sum, slope);
      }
      lost[item] = 1 - sum * value;
      rate[item] = slope * value + sum;
    }
  }
}

#ifndef WL_LANES
#define WL_LANES 32  // the threads of a warp
#endif
constexpr int kPatchRows = 256, kPatchColumns = 128, kFewVectors = 8;  // as in gpu.py

// Multiplies a tile and its transpose by a few vectors, reading the tile once. Each warp takes one
// patch of the tile at a time. It writes the patch's partial sums to `direct`, of shape (patches
// across, vectors, rows), and to `transposed`, of shape (patches down, vectors, columns). The
// caller adds those up, which unlike atomic additions gives the same bits on every run.
extern "C" __global__ void tile_products(Index count, const Real* tile, Index columns,
                                         Index vectors, Index vector_stride, const Real* by_columns,
                                         const Real* by_rows, Real* direct, Real* transposed) {
  constexpr int kEach = kPatchColumns / WL_LANES;
  const Index rows = count / columns;
  const Index across = (columns + kPatchColumns - 1) / kPatchColumns;
  const Index patches = across * ((rows + kPatchRows - 1) / kPatchRows);
  const Index lane = first_item() % WL_LANES;
  for (Index patch = first_item() / WL_LANES; patch < patches; patch += item_stride() / WL_LANES) {
    const Index top = patch / across * kPatchRows;
    const Index left = patch % across * kPatchColumns + lane;
    Real inputs[kFewVectors][kEach];
    Real sums[kFewVectors][kEach] = {};
#pragma unroll
    for (int at = 0; at < kFewVectors * kEach; ++at) {
      const Index q = at / kEach, j = left + at % kEach * WL_LANES;
      inputs[q][at % kEach] = q < vectors && j < columns ? by_columns[q * vector_stride + j] : 0;
    }
    for (Index i = top; i < at_most(top + kPatchRows, rows); ++i) {
      Real entries[kEach];
#pragma unroll
      for (int c = 0; c < kEach; ++c) {
        entries[c] = left + c * WL_LANES < columns ? tile[i * columns + left + c * WL_LANES] : 0;
      }
#pragma unroll
      for (int q = 0; q < kFewVectors; ++q) {
        if (q < vectors) {
          const Real weight = by_rows[q * vector_stride + i];
          Real sum = 0;
#pragma unroll
          for (int c = 0; c < kEach; ++c) {
            sum += entries[c] * inputs[q][c];
            sums[q][c] += entries[c] * weight;
          }
          for (int distance = WL_LANES / 2; distance > 0; distance /= 2) {
            sum += __shfl_down_sync(0xffffffffU, sum, distance);
          }
          if (lane == 0) {
            direct[(patch % across * vectors + q) * rows + i] = sum;
          }
        }
      }
    }
#pragma unroll
    for (int at = 0; at < kFewVectors * kEach; ++at) {
      const Index q = at / kEach, j = left + at % kEach * WL_LANES;
      if (q < vectors && j < columns) {
        transposed[(patch / across * vectors + q) * columns + j] = sums[q][at % kEach];
      }
    }
  }
}

// As mirror in cpp/kernels/kernel_map.cpp.
extern "C" __global__ void mirror(Index count, Index columns, const Real* source,
                                  Index source_stride, Real* target, Index target_stride) {
  for (Index item = first_item(); item < count; item += item_stride()) {
    const Index i = item / columns;
    const Index j = item % columns;
    if (source != target || j < i) {
      target[i * target_stride + j] = source[j * source_stride + i];
    }
  }
}

}  // namespace widelimit
