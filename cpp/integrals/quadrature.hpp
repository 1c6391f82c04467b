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

constexpr Index kNodes = 16;  // per panel

struct Panel {
  Index integral;
  double left;
  double right;
};

struct Batch {
  std::span<const Panel> panels;
  std::span<const double> nodes;  // kNodes for each panel
  std::span<const double> weights;
  // To fill, from zero, with a row for each panel: the weighted sums, and the sizes that their
  // errors are judged against (the weighted sums of absolute values, or more to allow for noise).
  Matrix<double> sums;
  Matrix<double> sizes;
};

using Integrand = std::function<void(const Batch&)>;
using Mesh = std::vector<double>;  // ascending breakpoints

struct Integrals {
  std::vector<double> values;  // `components` for each integral
  std::vector<double> sizes;
  std::vector<double> errors;  // for each integral, the largest estimated error over its size
  std::vector<Panel> cells;    // the final meshes; `errors` describes the plain rule on these
};

Integrals integrate(const std::vector<Mesh>& meshes, Index components, double rtol,
                    const Integrand& integrand);

void gauss_rule(std::span<const Panel> panels, std::vector<double>& nodes,
                std::vector<double>& weights);

}  // namespace widelimit
