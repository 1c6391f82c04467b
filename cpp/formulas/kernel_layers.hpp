// One layer of the kernel recursion, for one pair of rows.
//
// A row is one sample. u and v are the two rows' pre-activations, rho is their correlation, and a
// prime on rho marks the next layer's.
//
// A row's next pre-activation is the sum of three independent parts: the fluctuation of the
// activation, its mean (less the centring constant), and the bias. Their standard deviations, as
// shares of the total, form a unit vector. With C the correlation of the two fluctuations,
//
//     rho'     = fluctuation_u fluctuation_v C + mean_u mean_v + bias_u bias_v
//     1 - rho' = fluctuation_u fluctuation_v (1 - C) + |shares_u - shares_v|^2 / 2
//
// Neither formula subtracts nearly equal terms, so centred networks and nearly parallel rows keep
// their accuracy.
#pragma once

#include "elementary.hpp"

namespace widelimit {

// `input` starts the recursion from inner products. `given` takes expectations that were computed
// beforehand, by a series or by quadrature. The rest are activations with closed forms, of which
// `hinge` covers relu, leaky_relu and abs.
enum class LayerKind : int { input, given, linear, hinge, erf, gelu, sin, cos };

// The values that a layer's table holds for each row:
//   kFirst, kSecond              inputs of the layer's formula, which depend on its kind
//   kNormaliser                  the row's factor that turns a covariance into a correlation
//   kFluctuation, kMean, kBias   the three shares described above
//   kScale                       the standard deviation of the next pre-activation
enum Field : int { kFirst, kSecond, kNormaliser, kFluctuation, kMean, kBias, kScale, kFieldCount };

// One row's fields in such a table, where they lie `stride` apart.
template <class T>
struct RowView {
  const T* first_field;
  Index stride;
  WL_INLINE T operator[](Field field) const { return first_field[field * stride]; }
};

template <class T>
struct Entry {
  T rho;  // correlation of the two pre-activations
  T gap;  // 1 - rho, to relative accuracy
  T ntk;
};

template <class T>
struct Expectations {
  T correlation;    // C
  T decorrelation;  // 1 - C
  T slopes;         // E sigma'(u) sigma'(v)
};

template <class T>
struct LayerConstants {
  T weight_variance;
  T own_gain;  // the layer's own parameters add own_gain K + own_offset to the tangent kernel
  T own_offset;
  T odd_share;   // hinge: the share of the variance in the linear part
  T odd_slope;   // hinge: A^2, for sigma = A x + B |x|
  T even_slope;  // hinge: B^2
  T rounding;    // correlations this close to 1 or -1 count as exactly that
};

// Python describes a layer by this many numbers: its kind, a parameter, w^2, own_gain and
// own_offset. The parameter is a hinge's slope below zero, or for the input layer the rounding
// error of its correlations, in units of machine epsilon.
constexpr Index kLayerSettings = 5;

template <class T>
WL_INLINE LayerConstants<T> layer_constants(LayerKind kind, const double* settings) {
  const double parameter = settings[1];
  const double odd = square(1 + parameter) / 4;
  const double even = square(1 - parameter) / 4;
  return {T(settings[2]),
          T(settings[3]),
          T(settings[4]),
          T(odd / (odd + even * (1 - 2 / kPi))),
          T(odd),
          T(even),
          T(kind == LayerKind::input ? parameter : 8) * epsilon<T>()};
}

// Returns 1 - |rho|, the distance to the nearer of the poles rho = 1 and rho = -1.
template <class T>
WL_INLINE T distance_to_pole(const Entry<T>& entry) {
  const T opposite = T(2) - entry.gap;
  return at_most(entry.gap, opposite < 16 * epsilon<T>() ? T(0) : opposite);
}

// Normalises a covariance to a correlation. One within `rounding` of 1 or -1 becomes exactly that.
template <class T>
WL_INLINE Expectations<T> from_covariance(T covariance, T slopes, const RowView<T>& u,
                                          const RowView<T>& v, T rounding) {
  const T raw = covariance * u[kNormaliser] * v[kNormaliser];
  const T correlation = fabs(raw) > T(1) - rounding ? copysign(T(1), raw) : raw;
  return {correlation, T(1) - correlation, slopes};
}

// Some layers start from an inverse sine or cosine. It is a step of its own, so that the CPU can
// give its long chain of dependent operations a separate loop.
template <LayerKind kKind>
constexpr bool kHasArc =
    kKind == LayerKind::hinge || kKind == LayerKind::erf || kKind == LayerKind::gelu;

// For erf and gelu, kFirst and kSecond are the cosine and sine of an angle set by the row's scale.
template <LayerKind kKind, class T>
WL_INLINE Arc<T> arc_of(const Entry<T>& entry, const RowView<T>& u, const RowView<T>& v) {
  if constexpr (kKind == LayerKind::hinge) {
    return arccosine(distance_to_pole(entry));
  } else if constexpr (kHasArc<kKind>) {
    const T cosines = u[kFirst] * v[kFirst];
    const T apart = square(u[kFirst] - v[kFirst]) + square(u[kSecond]) + square(v[kSecond]);
    return arcsine(fabs(entry.rho * cosines), T(0.5) * apart + cosines * distance_to_pole(entry));
  } else {
    return {};
  }
}

template <class T>
struct Smooth {
  T covariance;  // Cov(sigma(u), sigma(v)), in the units of closed_form_row (kernel_map.cpp)
  T slopes;
};

// The closed forms for erf and gelu, which are built on an inverse sine.
template <LayerKind kKind, class T>
WL_INLINE Smooth<T> arcsine_layer(T rho, const Arc<T>& found, const RowView<T>& u,
                                  const RowView<T>& v) {
  const T sines = u[kSecond] * v[kSecond];
  const T arc = copysign(found.angle, rho);
  const T root = found.root;
  if constexpr (kKind == LayerKind::erf) {
    return {T(2 / kPi) * arc, T(4 / kPi) * sines / root};
  } else {
    const T cosines = u[kFirst] * v[kFirst];
    const T squares = square(u[kSecond]) + square(v[kSecond]);
    const T z = rho * cosines;
    const T inverse = T(1) / root;
    const T bend = rho * (arc + z * sines * sines * inverse) - cosines * z * z / (T(1) + root);
    const T turn = arc + z * inverse * (squares + square(sines * inverse));
    return {T(0.25) * rho + T(0.5 / kPi) * bend, T(0.25) + T(0.5 / kPi) * turn};
  }
}

// The closed forms for sin and cos. With variances q_u and q_v and covariance k, each is exp(-(q_u
// + q_v)/2) times sinh k, cosh k or cosh k - 1. kFirst is sqrt(q), and `pole` is 1 - |rho|.
template <LayerKind kKind, class T>
WL_INLINE Smooth<T> wave_layer(T rho, T pole, const RowView<T>& u, const RowView<T>& v) {
  const T scales = u[kFirst] * v[kFirst];
  const T envelope = T(0.5) * decay(T(0.5) * square(u[kFirst] - v[kFirst]) + scales * pole).left;
  const Decay<T> once = decay(scales * fabs(rho));
  const T odd = copysign(envelope * once.gone * (T(1) + once.left), rho);
  if constexpr (kKind == LayerKind::sin) {
    return {odd, envelope * (T(1) + square(once.left))};
  } else {
    return {envelope * square(once.gone), odd};
  }
}

template <LayerKind kKind, class T>
WL_INLINE Smooth<T> smooth_layer(const Entry<T>& entry, const Arc<T>& arc, const RowView<T>& u,
                                 const RowView<T>& v) {
  if constexpr (kHasArc<kKind>) {
    return arcsine_layer<kKind>(entry.rho, arc, u, v);
  } else {
    return wave_layer<kKind>(entry.rho, distance_to_pole(entry), u, v);
  }
}

// The closed form (the arc-cosine kernel) for relu, leaky_relu and abs, written as A x + B |x|.
template <class T>
WL_INLINE Expectations<T> hinge_layer(const Entry<T>& entry, const Arc<T>& arc,
                                      const LayerConstants<T>& layer) {
  const T pole = distance_to_pole(entry);
  const T even = pole - T(2 / kPi) * (arc.root - arc.angle * (T(1) - pole));
  const T even_share = (T(1) - layer.odd_share) * T(1 / (1 - 2 / kPi));
  const T lost = at_least(layer.odd_share * entry.gap + even_share * even, T(0));
  const T agreement = copysign(T(1) - T(2 / kPi) * arc.angle, entry.rho);
  return {T(1) - lost, lost, layer.odd_slope + layer.even_slope * agreement};
}

// A layer whose expectations were computed beforehand: `lost` is 1 - C, and `rate` is dC/drho.
// kSecond is the standard deviation of the pre-activation, and kFirst is the activation's divided
// by that.
template <class T>
WL_INLINE Expectations<T> given_layer(const Entry<T>& entry, const RowView<T>& u,
                                      const RowView<T>& v, T lost, T rate) {
  // Identical rows must keep a correlation of exactly 1, since a later layer with a kink would take
  // the square root of any truncation error.
  const T mismatch = fabs(u[kSecond] - v[kSecond]) - 8 * epsilon<T>() * u[kSecond];
  const bool twins = at_least(entry.gap - 64 * square(epsilon<T>()), mismatch) <= T(0);
  const T kept = twins ? T(0) : at_least(lost, T(0));
  return {T(1) - kept, kept, rate * u[kFirst] * v[kFirst]};
}

// Returns the expectations for any kind of layer. `lost` and `rate` point at this entry's values,
// and only a `given` layer reads them.
template <LayerKind kKind, class T>
WL_INLINE Expectations<T> expectations(const Entry<T>& entry, [[maybe_unused]] const Arc<T>& arc,
                                       const RowView<T>& u, const RowView<T>& v,
                                       const LayerConstants<T>& layer,
                                       [[maybe_unused]] const T* lost,
                                       [[maybe_unused]] const T* rate) {
  if constexpr (kKind == LayerKind::input) {
    return from_covariance(entry.rho, T(0), u, v, layer.rounding);
  } else if constexpr (kKind == LayerKind::given) {
    return given_layer(entry, u, v, *lost, *rate);
  } else if constexpr (kKind == LayerKind::linear) {
    return {entry.rho, entry.gap, T(1)};
  } else if constexpr (kKind == LayerKind::hinge) {
    return hinge_layer(entry, arc, layer);
  } else {
    const Smooth<T> smooth = smooth_layer<kKind>(entry, arc, u, v);
    return from_covariance(smooth.covariance, smooth.slopes, u, v, layer.rounding);
  }
}

// Returns the entry after the layer, by the formulas at the top of this file.
template <class T>
WL_INLINE Entry<T> next_entry(const Expectations<T>& expected, T ntk, const RowView<T>& u,
                              const RowView<T>& v, const LayerConstants<T>& layer) {
  const T shared = u[kFluctuation] * v[kFluctuation];
  const T apart = square(u[kFluctuation] - v[kFluctuation]) + square(u[kMean] - v[kMean]) +
                  square(u[kBias] - v[kBias]);
  const T gap = shared * expected.decorrelation + T(0.5) * apart;
  const T direct = shared * expected.correlation + u[kMean] * v[kMean] + u[kBias] * v[kBias];
  const T rho = gap < T(0.5) ? T(1) - gap : direct;
  const T carried = layer.weight_variance * expected.slopes * ntk + layer.own_offset;
  return {rho, gap, rho * (layer.own_gain * u[kScale] * v[kScale]) + carried};
}

template <LayerKind kKind>
struct LayerTag {
  static constexpr LayerKind value = kKind;
};

// Calls `body` with the kind as a compile-time tag, keeping the choice outside its loop.
template <int kCandidate = 0, class Body>
WL_INLINE void with_layer(LayerKind kind, const Body& body) {
  if (static_cast<int>(kind) == kCandidate) {
    body(LayerTag<static_cast<LayerKind>(kCandidate)>{});
  } else if constexpr (kCandidate < static_cast<int>(LayerKind::cos)) {
    with_layer<kCandidate + 1>(kind, body);
  }
}

// One Horner step of Mehler's series and of its derivative in rho.
template <class T>
WL_INLINE void mehler_step(T coefficient, T rho, T& sum, T& rate) {
  rate = rate * rho + sum;
  sum = sum * rho + coefficient;
}

}  // namespace widelimit
