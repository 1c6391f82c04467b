// Losses and dropout, over the rows of every copy of a network.
#pragma once

#include <array>
#include <span>

#include "formulas/losses.hpp"
#include "support/matrix.hpp"

namespace widelimit {

constexpr std::array<const char*, 3> kLossNames{"squared", "softmax", "logistic"};

// Applies score_row to each row. `scores` has two rows: the losses, and 1 where the class is wrong.
template <class T>
void score_rows(LossKind kind, Matrix<T> outputs, Matrix<const T> targets, double scale,
                Matrix<double> scores);

// Applies dropout in place. Each row of `values` belongs to one copy of the network, which has its
// own entry in `keys`. `mask` is a counter that selects one of a run's masks.
template <class T>
void drop_out(Matrix<T> values, std::span<const Index> keys, Index mask, double rate);

}  // namespace widelimit
