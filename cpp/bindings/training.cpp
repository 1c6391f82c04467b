#include <array>

#include "bindings/arrays.hpp"
#include "support/thread_pool.hpp"
#include "training/activation_map.hpp"
#include "training/row_maps.hpp"
#include "training/stack_product.hpp"
#include "training/update.hpp"

namespace widelimit::bindings {
namespace {

void activate_array(int formula, double parameter, const py::array& values, const py::array& slopes,
                    int threads) {
  const auto checked = checked_enum<Formula>(formula, kActivationNames);
  with_precision(values, [&]<class T>(T) {
    const auto value = flat<T>(values);
    const auto slope = flat<T>(slopes);
    require(value.size() == slope.size(), "values and slopes differ in size");
    const py::gil_scoped_release unlocked;
    activate_in_place(checked, parameter, value, slope, threads);
  });
}

void multiply(const py::array& left, const py::array& right, const MaybeArray& bias,
              const py::array& out, int threads) {
  with_precision(out, [&]<class T>(T) {
    const auto result = whole_stack<T>(out);
    const auto first = stack<const T>(left, result.copies, result.rows);
    const auto second = stack<const T>(right, result.copies, first.columns, result.columns);
    const auto added =
        bias ? whole_stack<const T>(*bias, result.copies, 1, result.columns) : Stack<const T>{};
    const py::gil_scoped_release unlocked;
    multiply_stacks(first, second, added, result, threads);
  });
}

// Without `right`, `left` is the gradient itself.
void update_array(int rule, const std::array<double, 7>& settings, const py::array& values,
                  const py::array& first, const py::array& second, const py::array& left,
                  const MaybeArray& right, int threads) {
  const auto checked = checked_enum<Rule>(rule, kRuleNames);
  with_precision(values, [&]<class T>(T) {
    const auto stepped = whole_stack<T>(values);
    const auto alike = [&]<class Element>(const py::array& array) {
      const auto found = flat<Element>(array);
      require(length(found) == values.size(), "an array differs in size from the parameter");
      return found.data();
    };
    const Step<T> step = step_of<T>(settings[0], settings[1], settings[2], settings[3], settings[4],
                                    settings[5], settings[6]);
    const Update<T> plan{checked, step, stepped, alike.template operator()<T>(first),
                         alike.template operator()<T>(second)};
    if (!right) {
      const T* gradient = alike.template operator()<const T>(left);
      const py::gil_scoped_release unlocked;
      update_by_gradient(plan, gradient, threads);
      return;
    }
    const auto inputs = stack<const T>(left, stepped.copies, stepped.rows);
    const auto errors = stack<const T>(*right, stepped.copies, inputs.columns, stepped.columns);
    require(inputs.columns <= kWholeDepth, "the product is too deep");
    const py::gil_scoped_release unlocked;
    update_by_product(plan, inputs, errors, threads);
  });
}

template <class T>
Matrix<T> all_rows(const Stack<T>& whole) {
  return {whole.data, whole.copies * whole.rows, whole.columns, whole.columns};
}

void score(int kind, const py::array& outputs, const py::array& targets, double scale,
           const py::array& scores) {
  const auto checked = checked_enum<LossKind>(kind, kLossNames);
  with_precision(outputs, [&]<class T>(T) {
    const auto found = all_rows(whole_stack<T>(outputs));
    const auto wanted = all_rows(whole_stack<const T>(targets));
    const Index count = found.columns;
    const bool softmax = checked == LossKind::softmax;
    require(wanted.rows == found.rows && wanted.columns == (softmax && count == 2 ? 1 : count),
            "the targets do not fit the outputs");
    require(checked == LossKind::squared || softmax == (count > 1),
            "the outputs do not fit the loss");
    const auto results = flat<double>(scores);
    require(length(results) == 2 * found.rows, "the scores do not fit the outputs");
    const py::gil_scoped_release unlocked;
    score_rows(checked, found, wanted, scale, {results.data(), 2, found.rows, found.rows});
  });
}

void drop_out_array(const py::array& values, const py::array& keys, Index mask, double rate) {
  require(rate >= 0 && rate < 1, "the rate must be from 0 to below 1");
  const auto own = flat<const Index>(keys);
  with_precision(values, [&]<class T>(T) {
    const auto whole = whole_stack<T>(values, length(own));
    const Index count = whole.rows * whole.columns;
    const py::gil_scoped_release unlocked;
    drop_out<T>({whole.data, whole.copies, count, count}, own, mask, rate);
  });
}

}  // namespace

void bind_training(py::module_& module) {
  module.attr("ACTIVATIONS") = py::tuple(py::cast(kActivationNames));
  module.attr("LOSSES") = py::tuple(py::cast(kLossNames));
  module.attr("RULES") = py::tuple(py::cast(kRuleNames));
  module.attr("WHOLE_DEPTH") = kWholeDepth;
  py::class_<ThreadPool>(module, "ThreadPool")
      .def(py::init<int>())
      .def("__enter__", &ThreadPool::attach)
      .def("__exit__", [](ThreadPool& pool, const py::args&) { pool.shut_down(); });
  module.def("activate", &activate_array);
  module.def("multiply", &multiply);
  module.def("update", &update_array);
  module.def("score", &score);
  module.def("drop_out", &drop_out_array);
}

}  // namespace widelimit::bindings
