#include "training/update.hpp"

#include "support/denormals.hpp"
#include "support/instruction_set.hpp"
#include "support/parallel.hpp"
#include "training/stack_product.hpp"

namespace widelimit {
namespace {

// Updates a block of the parameter. Row i of `gradient` belongs to the entries that start at offset
// + i * stride.
template <class T>
void update_rows(const Update<T>& plan, Matrix<const T> gradient, Index offset, Index stride) {
  with_rule(plan.rule, [&](auto tag) {
    vectorised([&]() WL_LAMBDA {
      const Step<T> step = plan.step;
      const Index count = gradient.columns;
      for (Index i = 0; i < gradient.rows; ++i) {
        const T* const slope = gradient[i];
        T* const value = plan.values.data + offset + i * stride;
        T* const first = plan.first + offset + i * stride;
        T* const second = plan.second + offset + i * stride;
        WL_INDEPENDENT
        for (Index j = 0; j < count; ++j) {
          update<decltype(tag)::value>(step, slope[j], value[j], first[j], second[j]);
        }
      }
    });
  });
}

}  // namespace

template <class T>
void update_by_gradient(const Update<T>& update, const T* gradient, int threads) {
  const Index size = update.values.copies * update.values.rows * update.values.columns;
  parallel_for(size, 250'000, threads, [&](Index begin, Index end) {
    const FlushedDenormals flushed;
    update_rows<T>(update, {gradient + begin, 1, end - begin, 0}, begin, 0);
  });
}

template <class T>
void update_by_product(const Update<T>& update, const Stack<const T>& left,
                       const Stack<const T>& right, int threads) {
  const Stack<T>& values = update.values;
  multiply_in_strips<T>(left, right, values.copies, threads, [&](const ProductStrip<T>& strip) {
    const Index offset = values.at(strip.copy, strip.row, strip.column) - values.data;
    update_rows(update, strip.values, offset, values.columns);
  });
}

template void update_by_gradient(const Update<float>&, const float*, int);
template void update_by_gradient(const Update<double>&, const double*, int);
template void update_by_product(const Update<float>&, const Stack<const float>&,
                                const Stack<const float>&, int);
template void update_by_product(const Update<double>&, const Stack<const double>&,
                                const Stack<const double>&, int);

}  // namespace widelimit
