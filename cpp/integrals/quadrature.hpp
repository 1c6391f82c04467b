// Adaptive Gauss-Legendre quadrature of many vector-valued integrals at once.
//
// A cell's error estimate is the difference between its own rule and the rules on its halves.
// All integrals are refined in step, so an integrand sees one large batch of nodes per round.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "support/matrix.hpp"

namespace widelimit {

constexpr Index kNodes = 16;  // Gauss-Legendre nodes in each panel

// An interval of the integral with the index `integral`.
struct Panel {
  Index integral;
  double left;
  double right;
};

struct Batch {
  std::span<const Panel> panels;
  std::span<const double> nodes;  // kNodes for each panel
  std::span<const double> weights;
  // The integrand fills these two, which start at zero and have a row for each panel and a column
  // for each component. `sums` gets the weighted sums of the values. `sizes` gets the magnitudes
  // that errors are relative to: the weighted sums of absolute values, or more to allow for noise.
  Matrix<double> sums;
  Matrix<double> sizes;
};

using Integrand = std::function<void(const Batch&)>;
using Mesh = std::vector<double>;  // ascending breakpoints

struct Integrals {
  std::vector<double> values;  // each integral's components in turn
  std::vector<double> sizes;
  std::vector<double> errors;  // for each integral, the largest estimated error over its size
  std::vector<Panel> cells;    // the final meshes; `errors` describes the plain rule on these
};

// Computes an integral over each starting mesh, bisecting until every one of its `components` is
// accurate to `rtol` of its size. It may stop short of that, which `errors` then shows.
Integrals integrate(const std::vector<Mesh>& meshes, Index components, double rtol,
                    const Integrand& integrand);

// Writes kNodes nodes and weights for each panel.
void gauss_rule(std::span<const Panel> panels, std::vector<double>& nodes,
                std::vector<double>& weights);

}  // namespace widelimit
