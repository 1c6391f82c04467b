#include "integrals/quadrature.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace widelimit {
namespace {

constexpr int kMaxRounds = 120;           // rounds of bisection
constexpr double kSmallestSize = 1e-290;  // below this, underflow spoils relative accuracy

// The positive half of the 16-point rule on (-1, 1).
constexpr std::array<double, kNodes / 2> kAbscissae{
    0.09501250983763744, 0.2816035507792589, 0.45801677765722737, 0.6178762444026438,
    0.755404408355003,   0.8656312023878318, 0.9445750230732326,  0.9894009349916499};
constexpr std::array<double, kNodes / 2> kWeights{
    0.1894506104550685,  0.18260341504492358, 0.16915651939500254,  0.14959598881657674,
    0.12462897125553388, 0.09515851168249279, 0.062253523938647894, 0.027152459411754096};

// A panel of the current mesh, with the rule's results on the whole of it and on its two halves.
struct Cell {
  Panel panel;
  const double* whole;   // sums, then sizes
  const double* halves;  // the same for the left half, then for the right
};

// How the refinement of one integral is going. It is `open` while it needs more cells.
struct Progress {
  Index cells = 0;
  Index cells_at_best = 0;
  double best_error = std::numeric_limits<double>::infinity();
  bool open = true;
};

double middle(const Panel& panel) { return 0.5 * (panel.left + panel.right); }

class Refinement {
 public:
  Refinement(Index count, Index components, double rtol, const Integrand& integrand)
      : components_(components), rtol_(rtol), integrand_(integrand), progress_(count) {
    result_.errors.resize(count);
  }

  Integrals run(const std::vector<Mesh>& meshes) {
    start(meshes);
    for (int round = 0; total() && round < kMaxRounds && split(); ++round) {
    }
    result_.cells.reserve(cells_.size());
    for (const Cell& cell : cells_) {
      result_.cells.push_back(cell.panel);
    }
    return std::move(result_);
  }

 private:
  // Empties the queue, and allocates room for the results of the next `panels` panels.
  void reserve(Index panels) {
    queue_.clear();
    queue_.reserve(panels);
    blocks_.emplace_back(panels * 2 * components_);
  }

  // Queues a panel, and returns where `evaluate` will put its results.
  const double* enqueue(const Panel& panel) {
    queue_.push_back(panel);
    return blocks_.back().data() + (length(queue_) - 1) * 2 * components_;
  }

  Cell make_cell(const Panel& panel, const double* whole) {
    const double* halves = enqueue({panel.integral, panel.left, middle(panel)});
    enqueue({panel.integral, middle(panel), panel.right});
    return {panel, whole, halves};
  }

  void evaluate() {
    if (queue_.empty()) {
      return;
    }
    gauss_rule(queue_, nodes_, weights_);
    double* block = blocks_.back().data();
    const Index rows = length(queue_);
    integrand_({queue_,
                nodes_,
                weights_,
                {block, rows, components_, 2 * components_},
                {block + components_, rows, components_, 2 * components_}});
  }

  void start(const std::vector<Mesh>& meshes) {
    Index count = 0;
    for (const Mesh& mesh : meshes) {
      count += std::max<Index>(length(mesh) - 1, 0);
    }
    reserve(3 * count);
    cells_.reserve(count);
    for (Index i = 0; i < length(meshes); ++i) {
      for (Index j = 1; j < length(meshes[i]); ++j) {
        const Panel panel{i, meshes[i][j - 1], meshes[i][j]};
        cells_.push_back(make_cell(panel, enqueue(panel)));
      }
    }
    evaluate();
  }

  [[nodiscard]] double fine_sum(const Cell& cell, Index c) const {
    return cell.halves[c] + cell.halves[2 * components_ + c];
  }

  // Adds up the cells, and says whether any integral needs more of them.
  bool total() {
    const Index count = length(progress_);
    result_.values.assign(count * components_, 0);
    result_.sizes.assign(count * components_, kSmallestSize);
    differences_.assign(count * components_, 0);
    for (Progress& progress : progress_) {
      progress.cells = 0;
    }
    for (const Cell& cell : cells_) {
      const Index row = cell.panel.integral * components_;
      ++progress_[cell.panel.integral].cells;
#pragma omp simd
      for (Index c = 0; c < components_; ++c) {
        result_.values[row + c] += fine_sum(cell, c);
        result_.sizes[row + c] += fine_sum(cell, components_ + c);
        differences_[row + c] += std::abs(fine_sum(cell, c) - cell.whole[c]);
      }
    }
    bool any_open = false;
    for (Index i = 0; i < count; ++i) {
      double error = 0;
      for (Index c = i * components_; c < (i + 1) * components_; ++c) {
        const double ratio = differences_[c] / result_.sizes[c];
        error =
            std::isnan(ratio) ? std::numeric_limits<double>::infinity() : std::max(error, ratio);
      }
      result_.errors[i] = error;
      any_open = keep_open(progress_[i], error) || any_open;
    }
    return any_open;
  }

  bool keep_open(Progress& progress, double error) const {
    if (error < 0.25 * progress.best_error) {
      progress.best_error = error;
      progress.cells_at_best = progress.cells;
    }
    // Many more cells for no gain means that rounding noise in the integrand has been reached.
    const bool noisy = error < 1e-7 && progress.cells > 4 * progress.cells_at_best + 64;
    const bool full = progress.cells > std::clamp<Index>(2'000'000 / components_, 512, 32'000);
    progress.open = error > rtol_ && std::isfinite(error) && !noisy && !full;
    return progress.open;
  }

  [[nodiscard]] bool needs_split(const Cell& cell) const {
    const Panel& panel = cell.panel;
    const Progress& progress = progress_[panel.integral];
    if (!progress.open || panel.right - panel.left <= 1e-15 * std::abs(middle(panel))) {
      return false;
    }
    const double share = rtol_ / static_cast<double>(progress.cells);
    const double* sizes = &result_.sizes[panel.integral * components_];
    for (Index c = 0; c < components_; ++c) {
      if (std::abs(fine_sum(cell, c) - cell.whole[c]) > share * sizes[c]) {
        return true;
      }
    }
    return false;
  }

  // Bisects each cell whose error is above its share of the tolerance. Returns whether any was.
  bool split() {
    std::vector<Index> chosen;
    for (Index i = 0; i < length(cells_); ++i) {
      if (needs_split(cells_[i])) {
        chosen.push_back(i);
      }
    }
    reserve(4 * length(chosen));
    for (const Index i : chosen) {
      const auto [panel, whole, halves] = cells_[i];
      cells_[i] = make_cell({panel.integral, panel.left, middle(panel)}, halves);
      cells_.push_back(
          make_cell({panel.integral, middle(panel), panel.right}, halves + 2 * components_));
    }
    evaluate();
    return !chosen.empty();
  }

  Index components_;
  double rtol_;
  const Integrand& integrand_;
  std::vector<Progress> progress_;
  std::vector<Cell> cells_;
  std::vector<Panel> queue_;
  std::vector<std::vector<double>> blocks_;
  std::vector<double> nodes_;
  std::vector<double> weights_;
  std::vector<double> differences_;
  Integrals result_;
};

}  // namespace

void gauss_rule(std::span<const Panel> panels, std::vector<double>& nodes,
                std::vector<double>& weights) {
  nodes.resize(panels.size() * kNodes);
  weights.resize(nodes.size());
  Index at = 0;
  for (const Panel& panel : panels) {
    const double centre = middle(panel);
    const double radius = 0.5 * (panel.right - panel.left);
    for (Index i = 0; i < kNodes / 2; ++i) {
      nodes[at + i] = centre - radius * kAbscissae[i];
      nodes[at + kNodes / 2 + i] = centre + radius * kAbscissae[i];
      weights[at + i] = weights[at + kNodes / 2 + i] = radius * kWeights[i];
    }
    at += kNodes;
  }
}

Integrals integrate(const std::vector<Mesh>& meshes, Index components, double rtol,
                    const Integrand& integrand) {
  return Refinement(length(meshes), components, rtol, integrand).run(meshes);
}

}  // namespace widelimit
