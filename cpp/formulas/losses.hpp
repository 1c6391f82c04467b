// One row's loss, as PyTorch's MSELoss, CrossEntropyLoss or BCEWithLogitsLoss has it.
#pragma once

#include "elementary.hpp"

namespace widelimit {

// The names are in kLossNames (training/row_maps.hpp), in this order.
enum class LossKind : int { squared, softmax, logistic };

template <class T>
struct Score {
  T loss;
  bool wrong;  // whether the outputs stand for another class than the targets do
};

// Returns the class that outputs or targets stand for: the index of the largest, or for a single
// value 1 if it is positive and 0 if not.
template <class T>
WL_INLINE Index class_of(const T* values, Index count) {
  if (count == 1) {
    return values[0] > T(0) ? 1 : 0;
  }
  Index best = 0;
  T top = values[0];
  for (Index j = 1; j < count; ++j) {
    best = values[j] > top ? j : best;
    top = values[j] > top ? values[j] : top;
  }
  return best;
}

// log(1 + x) for x >= 0.
template <class T>
WL_INLINE T log_of_one_more(T x) {
  T halvings = 0;
  for (; x > T(1); halvings += T(1)) {
    x = (x - T(1)) * T(0.5);
  }
  return log_one_plus(x) + halvings * T(0.6931471805599453);
}

// Returns a row's loss, and replaces its `count` outputs by `scale` times the loss's gradient. The
// targets are encoded as in a Dataset, so two classes have a single target even with two logits.
template <class T>
WL_INLINE Score<T> score_row(LossKind kind, T* outputs, Index count, const T* targets,
                             Index target_count, T scale) {
  const Index guess = class_of(outputs, count);
  const Index label = class_of(targets, target_count);
  T loss = 0;
  if (kind == LossKind::squared) {
    for (Index j = 0; j < count; ++j) {
      const T residual = outputs[j] - targets[j];
      loss += residual * residual / T(count);
      outputs[j] = residual * (2 * scale / T(count));
    }
  } else if (kind == LossKind::logistic) {
    const T sign = label == 1 ? T(1) : T(-1);
    const T margin = sign * outputs[0];
    const T small = decay(fabs(margin)).left;
    loss = at_least(-margin, T(0)) + log_one_plus(small);
    outputs[0] = -sign * scale * (margin < T(0) ? T(1) : small) / (T(1) + small);
  } else {
    const T top = outputs[guess];
    loss = top - outputs[label];
    for (Index j = 0; j < count; ++j) {
      outputs[j] = decay(top - outputs[j]).left;
    }
    T rivals = 0;  // the sum without its largest term, 1, so that a tiny loss keeps its digits
    for (Index j = 0; j < count; ++j) {
      rivals += j == guess ? T(0) : outputs[j];
    }
    loss += log_of_one_more(rivals);
    const T unit = scale / (T(1) + rivals);
    for (Index j = 0; j < count; ++j) {
      outputs[j] *= unit;
    }
    outputs[label] = label == guess ? -rivals * unit : outputs[label] - scale;
  }
  return {loss, guess != label};
}

}  // namespace widelimit
