// The continuous parts of the Marchenko-Pastur law and of the signal measure nu.
//
// Both live on x = (1 - sqrt c)^2 + 4 sqrt c sin^2(phi/2) for phi in (0, pi). The variable of
// integration is u in (-pi/2, pi/2), with phi = u for u > 0 and phi = pi + u for u < 0. Both
// edges of the support are then at u = 0, where floating point can resolve a nearby pole.
#pragma once

#include <algorithm>
#include <cmath>

#include "formulas/elementary.hpp"
#include "integrals/quadrature.hpp"

namespace widelimit {

struct MeasureNode {
  double x;
  double bulk;    // dMP/du
  double signal;  // dnu/du
};

class Measures {
 public:
  Measures(double ratio, double snr)
      : root_(std::sqrt(ratio)),
        left_edge_(square((1 - ratio) / (1 + root_))),
        strength_(snr * root_),
        detuning_(square(1 - strength_)) {}

  [[nodiscard]] double left_edge() const { return left_edge_; }
  [[nodiscard]] double right_edge() const { return square(1 + root_); }

  [[nodiscard]] WL_INLINE MeasureNode at(double u) const {
    const SineCosine<double> half = sine_cosine(0.5 * u);
    const double sine = square(u > 0 ? half.sin : half.cos);
    const double cosine = square(u > 0 ? half.cos : half.sin);
    const double x = left_edge_ + 4 * root_ * sine;
    const double arch = (8 / kPi) * sine * cosine;
    return {x, arch / x, arch / (detuning_ + 4 * strength_ * cosine)};
  }

  // Returns a starting mesh in u that grows finer towards both edges of the support. It resolves
  // the measures' nearby poles, and features of the integrand with the given widths in x at each
  // edge. Adaptive refinement alone could miss any of them.
  [[nodiscard]] Mesh mesh(double left_width, double right_width) const {
    const double left = left_edge_ > 0 ? std::min(left_edge_, left_width) : left_width;
    double right = right_width / root_;
    if (detuning_ > 0 && strength_ > 0) {
      right = std::min(right, detuning_ / strength_);
    }
    Mesh points;
    points.reserve(16);
    points.push_back(0);
    grade(points, -1, std::sqrt(right));
    grade(points, 1, std::sqrt(left / root_));
    std::sort(points.begin(), points.end());
    return points;
  }

 private:
  // Adds breakpoints on one side of u = 0, each four times nearer to it, down to about `width`.
  static void grade(Mesh& points, double side, double width) {
    double u = kPi / 2;
    points.push_back(side * u);
    while (u > 2 * width && u > 1e-150) {
      u /= 4;
      points.push_back(side * u);
    }
  }

  double root_;  // sqrt c
  double left_edge_;
  double strength_;  // s sqrt c: the phase transition is at 1
  double detuning_;  // (1 - s sqrt c)^2
};

}  // namespace widelimit
