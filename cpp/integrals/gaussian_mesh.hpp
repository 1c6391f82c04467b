#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "integrals/quadrature.hpp"

namespace widelimit {

// The normal density underflows just beyond this.
constexpr double kGaussianReach = 37;

// Builds a starting mesh in xi, for integrating f(shift + scale xi) against the normal density.
class GaussianMesh {
 public:
  // Starts with breakpoints at plus and minus each radius. The last radius is the end of the range.
  explicit GaussianMesh(std::span<const double> radii) : reach_(radii.back()) {
    points_.reserve(2 * radii.size() + 4);
    for (const double radius : radii) {
      points_.push_back(radius);
      points_.push_back(-radius);
    }
  }

  void add(double point) {
    if (std::abs(point) < reach_) {
      points_.push_back(point);
    }
  }

  // Adds breakpoints around a feature that may be so narrow that the nodes would miss it. They lie
  // 3, 9, 27, ... times `width` from its centre, and stop before `extent` times `width`.
  void add_feature(double centre, double width, double extent) {
    add(centre);
    double radius = 3 * width;
    while (radius > 0 && radius < 1.5 && radius < extent * width) {
      add(centre - radius);
      add(centre + radius);
      radius *= 3;
    }
  }

  // Marks the kinks, and the region near zero where an activation bends.
  void add_activation(std::span<const double> kinks, double shift, double scale) {
    for (const double kink : kinks) {
      add((kink - shift) / scale);
    }
    if (std::abs(scale) > 1) {
      add_feature(-shift / scale, 0.5 / std::abs(scale), 200);
    }
  }

  Mesh finish() {
    std::sort(points_.begin(), points_.end());
    points_.erase(std::unique(points_.begin(), points_.end()), points_.end());
    return std::move(points_);
  }

 private:
  double reach_;
  Mesh points_;
};

}  // namespace widelimit
