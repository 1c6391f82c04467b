#include <limits>
#include <tuple>

#include "bindings/arrays.hpp"
#include "integrals/hermite.hpp"
#include "integrals/hinges.hpp"
#include "integrals/measures.hpp"
#include "training/activation_map.hpp"

namespace widelimit::bindings {
namespace {

// Wraps a Python callable, or the tuple (formula, parameter, derivative) of a built-in activation.
// The result borrows `source`, and is called without the GIL.
Function as_function(py::handle source) {
  if (py::isinstance<py::tuple>(source)) {
    const auto fields = source.cast<std::tuple<int, double, bool>>();
    const auto formula = checked_enum<Formula>(std::get<0>(fields), kActivationNames);
    return [formula, fields](std::span<const double> points, std::span<double> values) {
      activate_points(formula, std::get<1>(fields), std::get<2>(fields), points, values);
    };
  }
  return [source](std::span<const double> points, std::span<double> values) {
    const py::gil_scoped_acquire locked;
    const Input returned(source(copy_of(points)));
    const auto results = flat<const double>(returned);
    require(results.size() == values.size(), "a function must return one value for each point");
    std::copy(results.begin(), results.end(), values.begin());
  };
}

py::object hermite(const py::object& function, const std::vector<double>& kinks,
                   const Input& placements, Index order, int threads) {
  require(order >= 1 && order <= 16384, "the order must be from 1 to 16384");
  const auto rows = matrix<const double>(placements, kAny, 2);
  py::object results = new_matrix(rows.rows, order + 3);
  const auto outputs = matrix<double>(results);
  const Function evaluate = as_function(function);
  {
    const py::gil_scoped_release unlocked;
    hermite_expansions(evaluate, kinks, rows, threads, outputs);
  }
  return results;
}

py::object pairs(const py::object& function, const py::object& derivative,
                 const std::vector<double>& kinks, const Input& entries, int threads) {
  const auto rows = matrix<const double>(entries, kAny, kPairFieldCount);
  py::object results = new_matrix(rows.rows, 3);
  const auto outputs = matrix<double>(results);
  const Function values = as_function(function);
  const Function slopes = as_function(derivative);
  {
    const py::gil_scoped_release unlocked;
    pair_expectations(values, slopes, kinks, rows, threads, outputs);
  }
  return results;
}

py::object hinges(const Input& terms, const Input& entries, int threads) {
  const auto table = matrix<const double>(terms, kAny, kHingeFieldCount);
  const auto columns = matrix<const double>(entries, 3, kAny);
  py::object results = new_matrix(3, columns.columns);
  const auto outputs = matrix<double>(results);
  {
    const py::gil_scoped_release unlocked;
    hinge_expectations(table, columns, threads, outputs);
  }
  return results;
}

// `function` maps n points to an array of shape (components, n).
void add_python_values(const py::object& function, std::span<const double> points,
                       std::span<const double> weights, const Batch& batch) {
  const Input returned(function(copy_of(points)));
  const auto values = matrix<const double>(returned, batch.sums.columns, length(points));
  for (Index c = 0; c < values.rows; ++c) {
    for (Index i = 0; i < values.columns; ++i) {
      batch.sums[i / kNodes][c] += weights[i] * values[c][i];
      batch.sizes[i / kNodes][c] += std::abs(weights[i] * values[c][i]);
    }
  }
}

py::tuple run(const Mesh& mesh, Index components, double rtol, const Integrand& integrand) {
  require(components >= 1 && components <= 65536, "there must be from 1 to 65536 components");
  const Integrals result = integrate({mesh}, components, rtol, integrand);
  return py::make_tuple(copy_of(result.values), result.errors[0]);
}

py::tuple over_mesh(const py::object& function, const Mesh& mesh, Index components, double rtol) {
  return run(mesh, components, rtol, [&](const Batch& batch) {
    add_python_values(function, batch.nodes, batch.weights, batch);
  });
}

py::tuple over_measure(const py::object& function, double ratio, double snr, bool signal,
                       const std::vector<double>& angles, Index components, double rtol) {
  const Measures measures(ratio, snr);
  // Nothing is known of the function, so the mesh is refined at both edges of the support, in case
  // it has a thin boundary layer there.
  const double width = 1e-12 * std::sqrt(ratio);
  Mesh mesh = measures.mesh(width, width);
  for (const double phi : angles) {
    require(phi >= 0 && phi <= kPi, "an angle is outside the support");
    mesh.push_back(phi < kPi / 2 ? phi : phi - kPi);
  }
  std::sort(mesh.begin(), mesh.end());
  mesh.erase(std::unique(mesh.begin(), mesh.end()), mesh.end());
  return run(mesh, components, rtol, [&](const Batch& batch) {
    std::vector<double> points;
    std::vector<double> weights;
    for (Index i = 0; i < length(batch.nodes); ++i) {
      const MeasureNode node = measures.at(batch.nodes[i]);
      points.push_back(node.x);
      weights.push_back(batch.weights[i] * (signal ? node.signal : node.bulk));
    }
    add_python_values(function, points, weights, batch);
  });
}

}  // namespace

void bind_expectations(py::module_& module) {
  module.def("hermite", &hermite);
  module.def("pair_expectations", &pairs);
  module.def("hinge_expectations", &hinges);
  module.def("integrate", &over_mesh);
  module.def("integrate_measure", &over_measure);
}

}  // namespace widelimit::bindings
