#include "bindings/arrays.hpp"
#include "curves/asymptotic.hpp"
#include "curves/error_rate.hpp"
#include "curves/filter.hpp"

namespace widelimit::bindings {
namespace {

py::tuple filter(const Input& eigenvalues, const Input& steps, double lr, double ridge,
                 bool discrete) {
  const auto modes = flat<const double>(eigenvalues);
  const auto counts = flat<const double>(steps);
  const auto residuals = new_matrix(length(modes), length(counts));
  const auto gains = new_matrix(length(modes), length(counts));
  const auto residual_rows = matrix<double>(residuals);
  const auto gain_rows = matrix<double>(gains);
  {
    const py::gil_scoped_release unlocked;
    filter_table(modes, counts, {lr, ridge, discrete}, residual_rows, gain_rows);
  }
  return py::make_tuple(residuals, gains);
}

py::tuple asymptotic(const Input& problems, const Input& steps, bool discrete, double rtol,
                     int threads) {
  const auto rows = matrix<const double>(problems, kAny, kParameterCount);
  const auto counts = flat<const double>(steps);
  const py::array_t<double> curves(
      std::vector<py::ssize_t>{kOutputCount, problems.shape(0), steps.size()});
  const Matrix<double> outputs{elements<double>(curves), kOutputCount * rows.rows, length(counts),
                               length(counts)};
  std::vector<double> errors(rows.rows + 1);
  {
    const py::gil_scoped_release unlocked;
    asymptotic_curves(rows, counts, discrete, rtol, threads, outputs, errors);
  }
  return py::make_tuple(curves, *std::max_element(errors.begin(), errors.end()));
}

py::array_t<double> chances(const Input& outputs, const Input& targets, const Input& variances,
                            bool rough, int threads) {
  const auto labels = matrix<const double>(targets);
  require(labels.columns > 0, "there are no outputs");
  const auto noise = matrix<const double>(variances, labels.rows);
  const auto values = matrix<const double>(outputs, labels.rows, noise.columns * labels.columns);
  py::array_t<double> result = new_matrix(noise.rows, noise.columns);
  const auto errors = matrix<double>(result);
  {
    const py::gil_scoped_release unlocked;
    error_chances(values, labels, noise, rough, threads, errors);
  }
  return result;
}

}  // namespace

void bind_curves(py::module_& module) {
  module.def("filter", &filter);
  module.def("asymptotic", &asymptotic);
  module.def("error_chances", &chances);
}

}  // namespace widelimit::bindings
