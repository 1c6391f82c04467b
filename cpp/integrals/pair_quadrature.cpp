// Nested quadrature for one kernel entry. With independent standard normal x (outer) and z (inner),
// u = scale_u x and v = scale_v (cosine x + sine z).
#include <array>

#include "formulas/elementary.hpp"
#include "integrals/gaussian_mesh.hpp"
#include "integrals/hermite.hpp"
#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {
namespace {

// This bounds the relative error of the rule on whole cells. The result is summed over their
// halves, and is far more accurate.
constexpr double kTolerance = 1e-10;
// The radii of starting meshes, without and with the normal density's far tails.
constexpr std::array<double, 2> kCore{3, 8.5};
constexpr std::array<double, 3> kWithTails{3, 8.5, kGaussianReach};
constexpr Index kOuterNodesPerBatch = 8 * kNodes;

struct Samples {
  std::vector<double> points;
  std::vector<double> values;  // standardised
  std::vector<double> slopes;
};

class Pair {
 public:
  Pair(const Function& function, const Function& derivative, std::span<const double> kinks,
       const double* pair)
      : function_(function),
        derivative_(derivative),
        kinks_(kinks),
        pair_(pair),
        along_(pair[kScaleV] * pair[kCosine]),
        across_(pair[kScaleV] * pair[kSine]),
        // The rounding error of a standardised value, over the tolerance.
        slack_(8 * epsilon<double>() / kTolerance *
               (1 + std::abs(pair[kMeanU] / pair[kDeviationU]) +
                std::abs(pair[kMeanV] / pair[kDeviationV]))) {}

  void run(double* result) {
    GaussianMesh mesh(kWithTails);
    mesh.add_activation(kinks_, 0, pair_[kScaleU]);
    mesh.add_activation(kinks_, 0, along_);
    for (const double kink : kinks_) {
      mesh.add_feature(kink / along_, std::abs(across_ / along_), 10);
    }
    const Integrals outer =
        integrate({mesh.finish()}, 3, kTolerance, [&](const Batch& batch) { add_outer(batch); });
    result[0] = 0.5 * outer.values[0];
    result[1] = outer.values[1];
    result[2] = std::max(outer.errors[0], outer.values[2] / std::max(outer.sizes[1], 1e-290));
  }

 private:
  void sample(Samples& samples, double mean, double deviation) const {
    samples.values.resize(samples.points.size());
    samples.slopes.resize(samples.points.size());
    function_(samples.points, samples.values);
    derivative_(samples.points, samples.slopes);
    const double inverse = 1 / deviation;
    for (double& value : samples.values) {
      value = (value - mean) * inverse;
    }
  }

  // Returns the magnitude that the error of difference^2 is relative to, allowing for rounding.
  [[nodiscard]] WL_INLINE double size_of_square(double difference) const {
    const double size = std::abs(difference);
    return size * (size + slack_) + square(slack_) * kTolerance;
  }

  // The outer integrand. Its components are the squared difference of the standardised values,
  // whose mean is 2 (1 - C); the product of the slopes; and the inner integrals' weighted error.
  void add_outer(const Batch& batch) {
    u_.points.clear();
    for (const double x : batch.nodes) {
      u_.points.push_back(pair_[kScaleU] * x);
    }
    sample(u_, pair_[kMeanU], pair_[kDeviationU]);
    for (Index first = 0; first < length(batch.nodes); first += kOuterNodesPerBatch) {
      const auto nodes =
          batch.nodes.subspan(first, std::min(kOuterNodesPerBatch, length(batch.nodes) - first));
      const Integrals inner = across_ > 0 ? over_z(nodes, first) : on_line(nodes, first);
      for (Index i = 0; i < length(nodes); ++i) {
        const double weight = batch.weights[first + i] * normal_pdf(nodes[i]);
        const double slope = u_.slopes[first + i];
        const double slope_size = weight * std::abs(slope) * inner.sizes[2 * i + 1];
        double* sums = batch.sums[(first + i) / kNodes];
        double* sizes = batch.sizes[(first + i) / kNodes];
        sums[0] += weight * inner.values[2 * i];
        sums[1] += weight * slope * inner.values[2 * i + 1];
        sums[2] += slope_size * inner.errors[i];
        sizes[0] += weight * inner.sizes[2 * i];
        // The product of the slopes can vanish for opposite rows, so its error is also measured
        // against the rows' typical slopes.
        sizes[1] += slope_size + weight * 1e-3 * std::abs(gains());
        sizes[2] = std::numeric_limits<double>::infinity();
      }
    }
  }

  // Returns the product of the two rows' typical slopes.
  [[nodiscard]] double gains() const {
    return pair_[kDeviationU] / pair_[kScaleU] * pair_[kDeviationV] / pair_[kScaleV];
  }

  // Replaces the inner integrals when the correlation is 1 or -1, so that v depends on x alone.
  Integrals on_line(std::span<const double> nodes, Index first) {
    v_.points.clear();
    for (const double x : nodes) {
      v_.points.push_back(along_ * x);
    }
    sample(v_, pair_[kMeanV], pair_[kDeviationV]);
    Integrals result;
    result.errors.resize(nodes.size());
    for (Index i = 0; i < length(nodes); ++i) {
      const double difference = u_.values[first + i] - v_.values[i];
      result.values.insert(result.values.end(), {square(difference), v_.slopes[i]});
      result.sizes.insert(result.sizes.end(), {size_of_square(difference), std::abs(v_.slopes[i])});
    }
    return result;
  }

  // Returns the inner integral at each outer node. `first` is the first node's index in `u_`.
  Integrals over_z(std::span<const double> nodes, Index first) {
    std::vector<Mesh> meshes;
    meshes.reserve(nodes.size());
    for (const double x : nodes) {
      GaussianMesh mesh = across_ > 0.5 ? GaussianMesh(kWithTails) : GaussianMesh(kCore);
      mesh.add_activation(kinks_, along_ * x, across_);
      meshes.push_back(mesh.finish());
    }
    const double slope_floor = 1e-3 * pair_[kDeviationV] / pair_[kScaleV];
    return integrate(meshes, 2, kTolerance, [&](const Batch& batch) {
      v_.points.resize(batch.nodes.size());
      for (Index panel = 0; panel < length(batch.panels); ++panel) {
        const double centre = along_ * nodes[batch.panels[panel].integral];
        for (Index i = panel * kNodes; i < (panel + 1) * kNodes; ++i) {
          v_.points[i] = centre + across_ * batch.nodes[i];
        }
      }
      sample(v_, pair_[kMeanV], pair_[kDeviationV]);
      vectorised([&]() WL_LAMBDA {
        for (Index panel = 0; panel < length(batch.panels); ++panel) {
          add_inner(batch, panel, u_.values[first + batch.panels[panel].integral], slope_floor);
        }
      });
    });
  }

  WL_INLINE void add_inner(const Batch& batch, Index panel, double value_u,
                           double slope_floor) const {
    double squares = 0;
    double slopes = 0;
    double square_size = 0;
    double slope_size = 0;
#pragma omp simd reduction(+ : squares, slopes, square_size, slope_size)
    for (Index i = panel * kNodes; i < (panel + 1) * kNodes; ++i) {
      const double weight = batch.weights[i] * normal_pdf(batch.nodes[i]);
      const double difference = value_u - v_.values[i];
      squares += weight * square(difference);
      slopes += weight * v_.slopes[i];
      square_size += weight * size_of_square(difference);
      slope_size += weight * (std::abs(v_.slopes[i]) + slope_floor);
    }
    batch.sums[panel][0] = squares;
    batch.sums[panel][1] = slopes;
    batch.sizes[panel][0] = square_size;
    batch.sizes[panel][1] = slope_size;
  }

  const Function& function_;
  const Function& derivative_;
  std::span<const double> kinks_;
  const double* pair_;
  double along_;
  double across_;
  double slack_;
  Samples u_;
  Samples v_;
};

}  // namespace

void pair_expectations(const Function& function, const Function& derivative,
                       std::span<const double> kinks, Matrix<const double> pairs, int threads,
                       Matrix<double> results) {
  parallel_for(pairs.rows, 1, threads, [&](Index i, Index /*end*/) {
    Pair(function, derivative, kinks, pairs[i]).run(results[i]);
  });
}

}  // namespace widelimit
