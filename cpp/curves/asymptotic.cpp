#include "curves/asymptotic.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "curves/filter.hpp"
#include "integrals/measures.hpp"
#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargest = std::numeric_limits<double>::max();
constexpr Index kLanes = 4;           // the list of steps is padded to a multiple of this
constexpr Index kRungs = 32;          // consecutive steps in one run of a Ladder
constexpr Index kStepsPerPass = 512;  // keeps the running sums in the first-level cache

// The integrals that the curves are made of, in the notation of docs/formulas.md: r and g are the
// filter's residual and gain, h = beta1 g, c = n/p and s is the SNR. No integrand is negative.
enum Sum : int {
  kLabels,     // r^2 drho
  kInit,       // (alpha0 + alpha1 x) r^2 dMP
  kMargin,     // c s h dnu
  kVariance,   // c x h^2 drho
  kUnlearned,  // c [alpha1 (1 - x h)^2 + alpha0 x h^2] dMP
  kSumCount
};

struct Terms {
  double labels;
  double init;
  double margin;
  double variance;
  double unlearned;
};

// The integrands at one node.
class Integrands {
 public:
  WL_INLINE Integrands(const double* parameters, const MeasureNode& node)
      : x_(node.x),
        beta0_(parameters[kBeta0]),
        beta1_(parameters[kBeta1]),
        labels_((node.bulk + parameters[kSnr] * node.signal) * (1 / (1 + parameters[kSnr]))),
        init_((parameters[kAlpha0] + parameters[kAlpha1] * node.x) * node.bulk),
        margin_(parameters[kRatio] * parameters[kSnr] * node.signal),
        variance_(parameters[kRatio] * labels_),
        linear_(parameters[kRatio] * parameters[kAlpha1] * node.bulk),
        nonlinear_(parameters[kRatio] * parameters[kAlpha0] * node.bulk) {}

  WL_INLINE Terms operator()(const Filtered& filtered) const {
    const double r = filtered.residual;
    const double g = at_most(filtered.gain, kLargest);
    const double h = beta1_ * g;
    const double xhh = x_ * h * h;  // x h is of order one, where h^2 could overflow
    return {labels_ * (r * r), init_ * (r * r), margin_ * h, variance_ * xhh,
            linear_ * square(r + beta0_ * g) + nonlinear_ * xhh};
  }

 private:
  double x_;
  double beta0_;
  double beta1_;
  double labels_;
  double init_;
  double margin_;
  double variance_;
  double linear_;
  double nonlinear_;
};

// A panel's nodes. `bulk` and `signal` are the two measures' densities times the quadrature
// weights, and `rate` is each node's Mode::rate.
struct PanelNodes {
  std::array<double, kNodes> x;
  std::array<double, kNodes> bulk;
  std::array<double, kNodes> signal;
  std::array<double, kNodes> rate;

  WL_INLINE MeasureNode operator[](Index i) const { return {x[i], bulk[i], signal[i]}; }
};

// Sums a panel's values pairwise, in a fixed order that the compiler can vectorise as it stands.
WL_INLINE double total_of(const std::array<double, kNodes>& values) {
  std::array<double, 4> sums{};
  for (Index i = 0; i < 4; ++i) {
    sums[i] = (values[i] + values[i + 4]) + (values[i + 8] + values[i + 12]);
  }
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

// Pads the steps to a multiple of kLanes, with values that keep a list 0, 1, 2, ... consecutive.
std::vector<double> padded(std::vector<double> steps) {
  while (length(steps) % kLanes != 0) {
    steps.push_back(static_cast<double>(steps.size()));
  }
  return steps;
}

// A mode's decay at up to kStepsPerPass consecutive steps. Each is the product of the decay up to
// the start of a run of kRungs steps and the decay within the run, so few exponentials are needed.
class Ladder {
 public:
  WL_INLINE Ladder(const Mode& mode, const double* counts, Index first) {
    WL_INDEPENDENT
    for (Index j = 0; j < kRungs; ++j) {
      const Decay<double> near = mode.after(counts[j]);
      near_left_[j] = near.left;
      near_gone_[j] = near.gone;
    }
    WL_INDEPENDENT
    for (Index j = 0; j < kStepsPerPass / kRungs; ++j) {
      const Decay<double> far = mode.after(counts[first] + kRungs * counts[j]);
      far_left_[j] = far.left;
      far_gone_[j] = far.gone;
    }
  }

  // Returns the decay at step first + kRungs * run + rung.
  [[nodiscard]] WL_INLINE Decay<double> at(Index run, Index rung) const {
    return chain({far_left_[run], far_gone_[run]}, {near_left_[rung], near_gone_[rung]});
  }

 private:
  std::array<double, kRungs> near_left_{};
  std::array<double, kRungs> near_gone_{};
  std::array<double, kStepsPerPass / kRungs> far_left_{};
  std::array<double, kStepsPerPass / kRungs> far_gone_{};
};

// Returns the few steps at which the quadrature mesh is refined, in descending order and ending
// with 0. Every other step is within a factor of four of one of them, and uses the same mesh.
std::vector<double> probe_steps(std::span<const double> steps) {
  std::vector<double> sorted;
  std::copy_if(steps.begin(), steps.end(), std::back_inserter(sorted),
               [](double s) { return s > 0; });
  std::sort(sorted.begin(), sorted.end(), std::greater<>());
  std::vector<double> probes;
  for (const double step : sorted) {
    if (probes.empty() || step < probes.back() / 4) {
      probes.push_back(step);
    }
  }
  probes.push_back(0);
  return probes;
}

class Problem {
 public:
  Problem(const double* parameters, bool discrete)
      : p_(parameters),
        descent_{parameters[kLr], parameters[kRidge], discrete},
        measures_(parameters[kRatio], parameters[kSnr]) {}

  // Writes the curves to `outputs`, and returns the integrals' estimated relative error. It adapts
  // a mesh to the `probes`, and then integrates every step on that mesh. `sums` is scratch space.
  double solve(const Steps& steps, const Steps& probes, double rtol, std::vector<double>& sums,
               Matrix<double> outputs) const {
    const Index probe_count = length(probes.counts);
    const Integrals found =
        integrate({starting_mesh(probes)}, kSumCount * probe_count, rtol, [&](const Batch& batch) {
          for (Index i = 0; i < length(batch.panels); ++i) {
            double* row = batch.sums[i];
            probe_panel(&batch.nodes[i * kNodes], &batch.weights[i * kNodes], probes,
                        {row, kSumCount, probe_count, probe_count});
            if (diverges_at_infinity() && probes.counts[0] == kLargest) {
              row[kVariance * probe_count] = 0;
            }
            std::copy_n(row, batch.sums.columns, batch.sizes[i]);
          }
        });
    std::vector<double> nodes;
    std::vector<double> weights;
    gauss_rule(found.cells, nodes, weights);
    const Index count = length(steps.counts);
    sums.assign(kSumCount * count, 0);
    const Matrix<double> totals{sums.data(), kSumCount, count, count};
    for (Index begin = 0; begin < count; begin += kStepsPerPass) {
      for (Index i = 0; i < length(nodes); i += kNodes) {
        add_panel(&nodes[i], &weights[i], steps, begin, std::min(count, begin + kStepsPerPass),
                  totals);
      }
    }
    vectorised([&]() WL_LAMBDA { finish(steps, totals, outputs); });
    return found.errors[0];
  }

 private:
  [[nodiscard]] WL_INLINE Mode mode_at(double x) const {
    return {p_[kBeta0] + p_[kBeta1] * x, descent_};
  }

  // Ridgeless linear regression with as many samples as features has infinite variance.
  [[nodiscard]] bool diverges_at_infinity() const {
    return p_[kRatio] == 1 && p_[kBeta0] + p_[kRidge] == 0 && p_[kBeta1] > 0;
  }

  // Returns the width in x of the boundary layer at an edge of the support, in which r^2 is
  // concentrated at the latest finite step.
  [[nodiscard]] double layer_width(double edge, const Steps& probes) const {
    const double rate = mode_at(edge).rate();
    const auto finite = std::find_if(probes.counts.begin(), probes.counts.end(),
                                     [](double count) { return count < kLargest; });
    const double count = std::min(*finite, 400 / rate);  // any later, r^2 has underflowed
    const double steepening = descent_.discrete ? std::exp(std::min(rate, 2.0)) : 1;
    return 2 / (descent_.lr * count * p_[kBeta1] * steepening);
  }

  [[nodiscard]] Mesh starting_mesh(const Steps& probes) const {
    if (p_[kBeta1] == 0) {
      return measures_.mesh(kInfinity, kInfinity);
    }
    double left = layer_width(measures_.left_edge(), probes);
    const double pole_of_gain = (p_[kBeta0] + p_[kRidge]) / p_[kBeta1];
    if (pole_of_gain > 0) {
      left = std::min(left, pole_of_gain + measures_.left_edge());
    }
    const bool right_is_slowest =
        mode_at(measures_.right_edge()).rate() < 2 * mode_at(measures_.left_edge()).rate();
    return measures_.mesh(left, descent_.discrete && right_is_slowest
                                    ? layer_width(measures_.right_edge(), probes)
                                    : kInfinity);
  }

  WL_INLINE PanelNodes panel_at(const double* nodes, const double* weights) const {
    PanelNodes panel{};
    WL_INDEPENDENT
    for (Index i = 0; i < kNodes; ++i) {
      const MeasureNode node = measures_.at(nodes[i]);
      panel.x[i] = node.x;
      panel.bulk[i] = node.bulk * weights[i];
      panel.signal[i] = node.signal * weights[i];
    }
    for (Index i = 0; i < kNodes; ++i) {
      panel.rate[i] = Mode::rate_of(p_[kBeta0] + p_[kBeta1] * panel.x[i], descent_);
    }
    return panel;
  }

  // Integrates over one panel at each probe step. Those are few, so it is the loop over the nodes
  // that is vectorised.
  void probe_panel(const double* nodes, const double* weights, const Steps& probes,
                   Matrix<double> sums) const {
    vectorised([&]() WL_LAMBDA {
      const PanelNodes panel = panel_at(nodes, weights);
      const Descent descent = descent_;
      std::array<double, kParameterCount> p{};
      std::copy_n(p_, kParameterCount, p.begin());
      std::array<std::array<double, kNodes>, kSumCount> values{};
      for (Index t = 0; t < sums.columns; ++t) {
        const double count = probes.counts[t];
        const double odd = probes.odd[t];
        WL_INDEPENDENT
        for (Index i = 0; i < kNodes; ++i) {
          const Mode mode(p[kBeta0] + p[kBeta1] * panel.x[i], descent, panel.rate[i]);
          const Terms terms = Integrands(p.data(), panel[i])(mode(count, odd));
          values[kLabels][i] = terms.labels;
          values[kInit][i] = terms.init;
          values[kMargin][i] = terms.margin;
          values[kVariance][i] = terms.variance;
          values[kUnlearned][i] = terms.unlearned;
        }
        for (Index sum = 0; sum < kSumCount; ++sum) {
          sums[sum][t] = total_of(values[sum]);
        }
      }
    });
  }

  // Adds one node's terms to the sums for the steps from `begin` to `end`, vectorised over steps.
  WL_INLINE void add_node(const MeasureNode& node, double rate, const Steps& steps, Index begin,
                          Index end, Matrix<double> sums) const {
    const Mode mode(p_[kBeta0] + p_[kBeta1] * node.x, descent_, rate);
    const Integrands integrands(p_, node);
    const double* counts = steps.counts.data();
    const double* odd = steps.odd.data();
    const auto add = [=](Index t, const Decay<double>& size) WL_LAMBDA {
      const Terms terms = integrands(mode.from(size, counts[t], odd[t]));
      sums[kLabels][t] += terms.labels;
      sums[kInit][t] += terms.init;
      sums[kMargin][t] += terms.margin;
      sums[kVariance][t] += terms.variance;
      sums[kUnlearned][t] += terms.unlearned;
    };
    Index t = begin;
    if (steps.consecutive && end - begin >= 2 * kRungs) {
      const Ladder ladder(mode, counts, begin);
      for (Index run = 0; t < end; t += kRungs, ++run) {
        const Index rungs = std::min(kRungs, end - t);
        WL_INDEPENDENT
        for (Index rung = 0; rung < rungs; ++rung) {
          add(t + rung, ladder.at(run, rung));
        }
      }
    }
    WL_INDEPENDENT
    for (; t < end; ++t) {
      add(t, mode.after(counts[t]));
    }
  }

  void add_panel(const double* nodes, const double* weights, const Steps& steps, Index begin,
                 Index end, Matrix<double> sums) const {
    vectorised([&]() WL_LAMBDA {
      const PanelNodes panel = panel_at(nodes, weights);
      for (Index i = 0; i < kNodes; ++i) {
        add_node(panel[i], panel.rate[i], steps, begin, end, sums);
      }
    });
  }

  // Adds the atoms and the constant mode to the integrals, and forms the curves.
  WL_INLINE void finish(const Steps& steps, const Matrix<double> in,
                        const Matrix<double> out) const {
    const double c = p_[kRatio];
    const double s = p_[kSnr];
    const double null_mass = std::max(c - 1, 0.0) / c;
    const double spike_mass = c * s * s > 1 ? 1 - 1 / (c * s * s) : 0;
    const double spike_at = spike_mass > 0 ? 1 + c + c * s + 1 / s : 1;
    const double floor = p_[kAlpha0] + p_[kAlpha1] * std::max(1 - c, 0.0);
    const double infinite_from = diverges_at_infinity() ? kLargest : kInfinity;
    const Mode null_mode = mode_at(0);
    const Mode spike_mode = mode_at(spike_at);
    const Mode constant_mode(p_[kConstantEigenvalue], descent_);
    // The limit of M / sqrt(V) at early times, when h is the same for all x. It is used when V has
    // underflowed.
    const double first_step_score = p_[kLr] > 0 ? s * std::sqrt(c / (1 + c * s)) : 0;
    const double alpha0 = p_[kAlpha0];
    const double ck_constant = p_[kCkConstant];
    const double beta1 = p_[kBeta1];
    const double* counts = steps.counts.data();
    const double* odd = steps.odd.data();
    WL_INDEPENDENT
    for (Index t = 0; t < out.columns; ++t) {
      const double null_part = null_mass * square(null_mode(counts[t], odd[t]).residual);
      const double constant = ck_constant * square(constant_mode(counts[t], odd[t]).residual);
      const Filtered spike = spike_mode(counts[t], odd[t]);
      const double h = beta1 * at_most(spike.gain, kLargest);
      const double spike_share = spike_mass * s / (1 + s);
      const double spike_term = 0.5 * spike_share * square(spike.residual);
      const double labels = 0.5 * (in[kLabels][t] + null_part / (1 + s)) + spike_term;
      const double init = 0.5 * (in[kInit][t] + alpha0 * null_part + constant);
      const double margin = in[kMargin][t] + c * s * spike_mass * h;
      const double finite = in[kVariance][t] + c * spike_at * spike_share * h * h;
      const double spread = counts[t] >= infinite_from ? kInfinity : finite;
      const double total = spread + floor + constant + in[kUnlearned][t];
      out[kLabelsTerm][t] = labels;
      out[kInitTerm][t] = init;
      out[kSpikeTerm][t] = spike_term;
      out[kSpread][t] = spread;
      out[kTrainLoss][t] = labels + init;
      out[kTestLoss][t] = 0.5 * (square(1 - margin) + total);
      out[kTestError][t] = normal_cdf(total > 0 ? -margin / std::sqrt(total) : 0.0);
      const double early = beta1 * counts[t] > 0 ? first_step_score : 0.0;
      out[kEnsembleError][t] = normal_cdf(spread > 1e-280 ? -margin / std::sqrt(spread) : -early);
    }
  }

  const double* p_;
  Descent descent_;
  Measures measures_;
};

}  // namespace

void asymptotic_curves(Matrix<const double> problems, std::span<const double> steps, bool discrete,
                       double rtol, int threads, Matrix<double> curves, std::span<double> errors) {
  const Steps all(padded({steps.begin(), steps.end()}));
  const Steps probes(probe_steps(steps));
  parallel_for(problems.rows, 32, threads, [&](Index begin, Index end) {
    std::vector<double> sums;
    for (Index i = begin; i < end; ++i) {
      const Matrix<double> outputs{curves[i], kOutputCount, length(steps),
                                   problems.rows * curves.stride};
      errors[i] = Problem(problems[i], discrete).solve(all, probes, rtol, sums, outputs);
    }
  });
}

}  // namespace widelimit
