#include "training/row_maps.hpp"

#include "formulas/dropout.hpp"
#include "support/denormals.hpp"
#include "support/instruction_set.hpp"

namespace widelimit {

template <class T>
void score_rows(LossKind kind, Matrix<T> outputs, Matrix<const T> targets, double scale,
                Matrix<double> scores) {
  const FlushedDenormals flushed;
  vectorised([&]() WL_LAMBDA {
    for (Index i = 0; i < outputs.rows; ++i) {
      const Score<T> score =
          score_row(kind, outputs[i], outputs.columns, targets[i], targets.columns, T(scale));
      scores[0][i] = score.loss;
      scores[1][i] = score.wrong ? 1 : 0;
    }
  });
}

template <class T>
void drop_out(Matrix<T> values, std::span<const Index> keys, Index mask, double rate) {
  vectorised([&]() WL_LAMBDA {
    const auto threshold = static_cast<unsigned>(rate * 4294967296.0);
    const auto gain = static_cast<T>(1 / (1 - rate));
    const Index count = values.columns;
    for (Index copy = 0; copy < values.rows; ++copy) {
      const unsigned key = mask_key(keys[copy], mask);
      T* const value = values[copy];
      WL_INDEPENDENT
      for (Index i = 0; i < count; ++i) {
        value[i] = dropped_out(value[i], static_cast<unsigned>(i), key, threshold, gain);
      }
    }
  });
}

template void score_rows(LossKind, Matrix<float>, Matrix<const float>, double, Matrix<double>);
template void score_rows(LossKind, Matrix<double>, Matrix<const double>, double, Matrix<double>);
template void drop_out(Matrix<float>, std::span<const Index>, Index, double);
template void drop_out(Matrix<double>, std::span<const Index>, Index, double);

}  // namespace widelimit
