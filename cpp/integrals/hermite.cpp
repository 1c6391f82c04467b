#include "integrals/hermite.hpp"

#include <array>

#include "formulas/elementary.hpp"
#include "integrals/gaussian_mesh.hpp"
#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {
namespace {

constexpr double kTolerance = 1e-13;              // the relative error that quadrature aims for
constexpr double kNoise = 4 * epsilon<double>();  // the relative rounding error of a value

// Returns the starting mesh's radii. Its panels are short enough to resolve the oscillation of the
// Hermite polynomial of this order, and long in the tails.
std::vector<double> panel_radii(Index order) {
  const auto count = static_cast<int>(std::max(5.0, std::sqrt(static_cast<double>(order))));
  std::vector<double> radii;
  for (int i = 0; i <= count; ++i) {
    radii.push_back(12.5 * i / count);
  }
  radii.insert(radii.end(), {20, kGaussianReach});
  return radii;
}

class Expansion {
 public:
  Expansion(const Function& function, std::span<const double> kinks,
            Matrix<const double> placements)
      : function_(function), kinks_(kinks), placements_(placements) {}

  void run(Matrix<double> results) {
    const Index terms = results.columns - 2;
    const Integrals series = coefficients(terms);
    const Integrals rest = residuals(series.values, terms);
    for (Index i = 0; i < results.rows; ++i) {
      for (Index k = 0; k < terms; ++k) {
        const double value = series.values[i * terms + k];
        // The rounding of a node moves a polynomial of order k by about sqrt(k) times as much.
        const double noise = kNoise * std::sqrt(1 + static_cast<double>(k) / 4);
        results[i][k] = std::abs(value) <= noise * series.sizes[i * terms + k] ? 0 : value;
      }
      results[i][terms] = rest.values[2 * i] <= rest.values[2 * i + 1] ? 0 : rest.values[2 * i];
      results[i][terms + 1] = std::max(series.errors[i], rest.errors[i]);
    }
  }

 private:
  [[nodiscard]] std::vector<Mesh> meshes(Index order) const {
    const std::vector<double> radii = panel_radii(order);
    std::vector<Mesh> result;
    for (Index i = 0; i < placements_.rows; ++i) {
      GaussianMesh mesh(radii);
      mesh.add_activation(kinks_, placements_[i][0], placements_[i][1]);
      result.push_back(mesh.finish());
    }
    return result;
  }

  void evaluate(const Batch& batch) {
    points_.resize(batch.nodes.size());
    values_.resize(batch.nodes.size());
    for (Index i = 0; i < length(points_); ++i) {
      const double* placement = placements_[batch.panels[i / kNodes].integral];
      points_[i] = placement[0] + placement[1] * batch.nodes[i];
    }
    function_(points_, values_);
  }

  Integrals coefficients(Index terms) {
    std::vector<double> rise(terms);
    std::vector<double> fall(terms);
    for (Index k = 0; k < terms; ++k) {
      rise[k] = 1 / std::sqrt(static_cast<double>(k + 1));
      fall[k] = std::sqrt(static_cast<double>(k)) * rise[k];
    }
    return integrate(meshes(terms), terms, kTolerance, [&](const Batch& batch) {
      evaluate(batch);
      vectorised([&]() WL_LAMBDA {
        for (Index panel = 0; panel < length(batch.panels); ++panel) {
          add_terms(batch, panel, rise, fall);
        }
      });
    });
  }

  // Integrates every order over one panel. The Hermite polynomials' three-term recurrence is run on
  // values that already include the density, so that nothing overflows.
  WL_INLINE void add_terms(const Batch& batch, Index panel, std::span<const double> rise,
                           std::span<const double> fall) const {
    const Index first = panel * kNodes;
    std::array<double, kNodes> x{};
    std::array<double, kNodes> current{};
    std::array<double, kNodes> previous{};
#pragma omp simd
    for (Index i = 0; i < kNodes; ++i) {
      x[i] = batch.nodes[first + i];
      current[i] = values_[first + i] * batch.weights[first + i] * normal_pdf(x[i]);
    }
    for (Index k = 0; k < length(rise); ++k) {
      std::array<double, 4> sum{};
      std::array<double, 4> size{};
      for (Index group = 0; group < kNodes; group += 4) {
#pragma omp simd
        for (Index lane = 0; lane < 4; ++lane) {
          const Index i = group + lane;
          const double term = current[i];
          sum[lane] += term;
          size[lane] += std::abs(term);
          current[i] = rise[k] * x[i] * term - fall[k] * previous[i];
          previous[i] = term;
        }
      }
      batch.sums[panel][k] = (sum[0] + sum[2]) + (sum[1] + sum[3]);
      batch.sizes[panel][k] = (size[0] + size[2]) + (size[1] + size[3]);
    }
  }

  // Integrates two components: the squared residual of the linear fit, and the squared rounding
  // noise, below which that residual counts as zero.
  Integrals residuals(const std::vector<double>& series, Index terms) {
    return integrate(meshes(0), 2, kTolerance, [&](const Batch& batch) {
      evaluate(batch);
      vectorised([&]() WL_LAMBDA {
        for (Index panel = 0; panel < length(batch.panels); ++panel) {
          const double mean = series[batch.panels[panel].integral * terms];
          const double slope = series[batch.panels[panel].integral * terms + 1];
          double squares = 0;
          double noises = 0;
          double slack = 0;
#pragma omp simd reduction(+ : squares, noises, slack)
          for (Index i = panel * kNodes; i < (panel + 1) * kNodes; ++i) {
            const double x = batch.nodes[i];
            const double weight = batch.weights[i] * normal_pdf(x);
            const double residual = values_[i] - mean - slope * x;
            const double noise =
                kNoise * (std::abs(values_[i]) + std::abs(mean) + std::abs(slope * x));
            squares += weight * residual * residual;
            noises += weight * noise * noise;
            slack += weight * noise * (std::abs(residual) + noise);
          }
          batch.sums[panel][0] = squares;
          batch.sums[panel][1] = noises;
          batch.sizes[panel][0] = batch.sizes[panel][1] = squares + slack / kTolerance;
        }
      });
    });
  }

  const Function& function_;
  std::span<const double> kinks_;
  Matrix<const double> placements_;
  std::vector<double> points_;
  std::vector<double> values_;
};

}  // namespace

void hermite_expansions(const Function& function, std::span<const double> kinks,
                        Matrix<const double> placements, int threads, Matrix<double> results) {
  const Index grain = std::clamp<Index>(512 / results.columns, 1, 32);
  parallel_for(placements.rows, grain, threads, [&](Index begin, Index end) {
    Expansion(function, kinks, {placements[begin], end - begin, 2, placements.stride})
        .run({results[begin], end - begin, results.columns, results.stride});
  });
}

}  // namespace widelimit
