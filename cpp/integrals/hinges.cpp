// Each pair of hinges needs the moments of a bivariate normal over a quadrant with a corner (h, k).
// An exponential factor only moves that corner and scales the result. For a correlation cos t, and
// with a = tan(t/2), the quadrant's probability mass is
//
//     Phi(min(h, k)) - exp(-A - B)/pi * integral from 0 to a of exp(-A/x^2 - B x^2)/(1 + x^2) dx
//
// where A = (h - k)^2/8 and B = (h + k)^2/8. All but exp(-A/x^2) is expanded in powers of x^2, and
// integration by parts gives each power's integral from the one before.
#include "integrals/hinges.hpp"

#include <array>

#include "formulas/elementary.hpp"
#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {
namespace {

constexpr Index kLanes = 64;        // kernel entries that are computed together
constexpr int kPowers = 24;         // the highest power of x^2 in the expansion
constexpr double kFar = 38;         // the normal density underflows beyond this many deviations
constexpr double kNegligible = -9;  // a quadrant with h or k below this has a negligible mass
using Lanes = std::array<double, kLanes>;

// Returns exp(x), for x of either sign.
WL_INLINE double growth(double x) {
  const double small = decay(fabs(x)).left;
  return x > 0 ? 1 / small : small;
}

// The running sums of kLanes kernel entries. In its members, `pole` is 1 - |rho|, `reach` is a,
// `turn` is the correlation's sign after the hinges' reflections, and `wedge` is the mass's second
// term.
class Entries {
 public:
  // Lanes past the last entry repeat it, so that every loop has the same length.
  WL_INLINE Entries(Matrix<const double> pairs, Index first) {
    for (Index i = 0; i < kLanes; ++i) {
      const Index entry = std::min(first + i, pairs.columns - 1);
      scale_u_[i] = pairs[0][entry];
      scale_v_[i] = pairs[1][entry];
      pole_[i] = at_least(fabs(pairs[2][entry]), 1e-200);
      sign_[i] = copysign(1.0, pairs[2][entry]);
      sine_[i] = sqrt(pole_[i] * (2 - pole_[i]));
      reach_[i] = sine_[i] / (2 - pole_[i]);
    }
  }

  // Adds the terms for one hinge of f(u) and one of f(v). Each points to a row of HingeFields.
  WL_INLINE void add(const double* u, const double* v) {
    place(u, v);
    bool matters = u[kRate] != 0 || v[kRate] != 0;
    for (Index i = 0; i < kLanes; ++i) {
      matters = matters || at_most(h_[i], k_[i]) > kNegligible;
    }
    if (matters) {
      integrate();
      add_moments(u, v);
    }
  }

  WL_INLINE void write(Matrix<double> results, Index first) const {
    for (Index i = 0; i < std::min(kLanes, results.columns - first); ++i) {
      results[0][first + i] = values_[i];
      results[1][first + i] = slopes_[i];
      results[2][first + i] = errors_[i];
    }
  }

 private:
  // Finds the quadrant's corner, and the shift and weight that come from the exponentials.
  WL_INLINE void place(const double* u, const double* v) {
#pragma omp simd
    for (Index i = 0; i < kLanes; ++i) {
      turn_[i] = sign_[i] * u[kSide] * v[kSide];
      const double rho = turn_[i] * (1 - pole_[i]);
      const double tilt_u = u[kRate] * scale_u_[i];
      const double tilt_v = v[kRate] * scale_v_[i];
      mean_u_[i] = tilt_u + rho * tilt_v;
      mean_v_[i] = tilt_v + rho * tilt_u;
      log_weight_[i] = 0.5 * (tilt_u * mean_u_[i] + tilt_v * mean_v_[i]);
      h_[i] = at_most(at_least(u[kEdge] / scale_u_[i] - mean_u_[i], -kFar), kFar);
      k_[i] = at_most(at_least(v[kEdge] / scale_v_[i] - mean_v_[i], -kFar), kFar);
    }
  }

  // Computes the second term of the mass, times the exponentials' weight. For a negative
  // correlation, k is reflected.
  WL_INLINE void integrate() {
    Lanes apart{};     // A
    Lanes together{};  // B
    Lanes moment{};    // the integral of x^2m exp(-A/x^2), over exp(-A/a^2)
    Lanes power = reach_;
    Lanes bell_term{};
    Lanes coefficient{};
    bell_term.fill(1);
    coefficient.fill(1);
#pragma omp simd
    for (Index i = 0; i < kLanes; ++i) {
      apart[i] = square(h_[i] - turn_[i] * k_[i]) / 8;
      together[i] = square(h_[i] + turn_[i] * k_[i]) / 8;
      const double z = at_most(sqrt(apart[i]) / reach_[i], 27.0);
      const double inverse = 1 / (z + 4);
      moment[i] = reach_[i] * (1 - sqrt(kPi) * z * inverse * fit::scaled_erfc((z - 4) * inverse));
      wedge_[i] = moment[i];
    }
    for (int m = 1; m <= kPowers; ++m) {
      const double by_order = -1.0 / m;
      const double by_degree = 1.0 / (2 * m + 1);
#pragma omp simd
      for (Index i = 0; i < kLanes; ++i) {
        power[i] *= square(reach_[i]);
        moment[i] = (power[i] - 2 * apart[i] * moment[i]) * by_degree;
        bell_term[i] *= together[i] * by_order;
        coefficient[i] = bell_term[i] - coefficient[i];
        wedge_[i] += coefficient[i] * moment[i];
      }
    }
#pragma omp simd
    for (Index i = 0; i < kLanes; ++i) {
      const double exponent = log_weight_[i] - apart[i] - together[i];
      const double factor = growth(exponent - apart[i] / square(reach_[i])) / kPi;
      const double rounding = reach_[i] * growth(exponent + together[i] * square(reach_[i]));
      wedge_[i] *= factor;
      wedge_error_[i] = epsilon<double>() * rounding + factor * fabs(coefficient[i] * moment[i]);
    }
  }

  WL_INLINE void add_moments(const double* u, const double* v) {
    const double gains = u[kSide] * (u[kSlope] + u[kRate] * u[kOffset]) * v[kSide] *
                         (v[kSlope] + v[kRate] * v[kOffset]);
#pragma omp simd
    for (Index i = 0; i < kLanes; ++i) {
      const double h = h_[i];
      const double k = k_[i];
      const double turn = turn_[i];
      const double rho = turn * (1 - pole_[i]);
      const double weight = growth(log_weight_[i]);
      const double inner = normal_cdf(at_most(h, k));
      const double outer = turn > 0 ? 0 : normal_cdf(-at_least(h, k));
      const double mass = weight * at_least(inner - outer, 0.0) - turn * wedge_[i];
      // The density along each of the quadrant's two edges.
      const double beyond = (k - turn * h + turn * pole_[i] * h) / sine_[i];
      const double density = weight * normal_pdf(h);
      const double on_h = density * normal_cdf(beyond);
      const double on_k =
          weight * normal_pdf(k) * normal_cdf((h - turn * k + turn * pole_[i] * k) / sine_[i]);
      const double mixed =
          rho * (mass - h * on_h - k * on_k) + sine_[i] * density * normal_pdf(beyond);
      const double slope_u = u[kSlope] * scale_u_[i];
      const double slope_v = v[kSlope] * scale_v_[i];
      const double offset_u = u[kOffset] + slope_u * mean_u_[i];
      const double offset_v = v[kOffset] + slope_v * mean_v_[i];
      values_[i] += offset_u * offset_v * mass - slope_u * offset_v * (on_h + rho * on_k) -
                    offset_u * slope_v * (on_k + rho * on_h) + slope_u * slope_v * mixed;
      slopes_[i] += gains * mass;
      const double size =
          weight * inner * (1 + log_weight_[i]) + on_h * (1 + fabs(h)) + on_k * (1 + fabs(k));
      errors_[i] += (fabs(offset_u) + fabs(slope_u)) * (fabs(offset_v) + fabs(slope_v)) *
                    (2 * epsilon<double>() * size + wedge_error_[i]);
    }
  }

  Lanes scale_u_{}, scale_v_{}, pole_{}, sign_{}, sine_{}, reach_{};
  Lanes turn_{}, mean_u_{}, mean_v_{}, log_weight_{}, h_{}, k_{}, wedge_{}, wedge_error_{};
  Lanes values_{}, slopes_{}, errors_{};
};

}  // namespace

void hinge_expectations(Matrix<const double> hinges, Matrix<const double> pairs, int threads,
                        Matrix<double> results) {
  parallel_for(pairs.columns, 64 * kLanes, threads, [&](Index begin, Index end) {
    vectorised([&]() WL_LAMBDA {
      for (Index first = begin; first < end; first += kLanes) {
        Entries entries(pairs, first);
        for (Index pair = 0; pair < hinges.rows * hinges.rows; ++pair) {
          entries.add(hinges[pair / hinges.rows], hinges[pair % hinges.rows]);
        }
        entries.write(results, first);
      }
    });
  });
}

}  // namespace widelimit
