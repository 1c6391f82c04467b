// Elementary functions without branches or library calls, so that loops over them vectorise.
#pragma once

#include "common.hpp"
#include "polynomials.hpp"

#ifndef __CUDACC__
#include <bit>
#include <cmath>
#endif

namespace widelimit {

#ifdef __CUDACC__
WL_INLINE unsigned long long to_bits(double x) { return __double_as_longlong(x); }
WL_INLINE unsigned to_bits(float x) { return __float_as_uint(x); }
WL_INLINE double from_bits(unsigned long long x) { return __longlong_as_double(x); }
WL_INLINE float from_bits(unsigned x) { return __uint_as_float(x); }
#else
using std::copysign;
using std::fabs;
using std::sqrt;
WL_INLINE unsigned long long to_bits(double x) { return std::bit_cast<unsigned long long>(x); }
WL_INLINE unsigned to_bits(float x) { return std::bit_cast<unsigned>(x); }
WL_INLINE double from_bits(unsigned long long x) { return std::bit_cast<double>(x); }
WL_INLINE float from_bits(unsigned x) { return std::bit_cast<float>(x); }
#endif

// 1.5 times 2^52, or 2^23 in float32. Adding it to a much smaller number rounds that to an integer,
// which can be read from the sum's low bits, or recovered by subtracting it again.
template <class T>
WL_INLINE constexpr T rounder() {
  return sizeof(T) == 8 ? T(6755399441055744.0) : T(12582912.0);
}

template <class T>
struct Decay {
  T left;  // exp(-x)
  T gone;  // 1 - exp(-x), to relative accuracy
};

// Returns exp(-x) and 1 - exp(-x), for x >= 0. An exp(-x) that would be subnormal becomes zero.
template <class T>
WL_INLINE Decay<T> decay(T x) {
  constexpr bool wide = sizeof(T) == 8;
  constexpr T limit = wide ? T(708) : T(87);
  const T exponent = -at_most(x, limit);
  const T shifted = exponent * T(1.4426950408889634) + rounder<T>();
  const T twos = shifted - rounder<T>();
  const T rest = (exponent - twos * (wide ? T(0.6931471803691238) : T(0.693359375))) -
                 twos * (wide ? T(1.9082149292705877e-10) : T(-2.1219444005469057e-4));
  const T power = from_bits((to_bits(shifted) << (wide ? 52U : 23U)) + to_bits(T(1)));
  const T excess = power * (rest * fit::expm1_ratio(rest));
  return {x > limit ? T(0) : power + excess, (T(1) - power) - excess};
}

// An inverse sine or cosine of z.
template <class T>
struct Arc {
  T angle;
  T root;  // sqrt(1 - z^2)
};

// Returns asin z and sqrt(1 - z^2), for 0 <= z <= 1. The caller also supplies 1 - z, which
// it knows more accurately than a subtraction here would give it.
template <class T>
WL_INLINE Arc<T> arcsine(T z, T one_minus_z) {
  const T complement = one_minus_z * (T(1) + z);
  const T root = sqrt(complement);
  const bool high = complement < T(0.5);
  const T arc = (high ? root : z) * fit::asin_ratio(high ? complement : z * z);
  return {high ? T(kPi / 2) - arc : arc, root};
}

// Returns acos z and sqrt(1 - z^2) from 1 - z, for 0 <= z <= 1.
template <class T>
WL_INLINE Arc<T> arccosine(T one_minus_z) {
  const T root = sqrt(one_minus_z * (T(2) - one_minus_z));
  return {root + root * one_minus_z * fit::acos_excess(one_minus_z), root};
}

template <class T>
struct SineCosine {
  T sin;
  T cos;
};

// Returns sin x and cos x. Beyond |x| = 1e6 (1e4 in float32), the error grows to that of rounding x
// itself.
template <class T>
WL_INLINE SineCosine<T> sine_cosine(T x) {
  constexpr bool wide = sizeof(T) == 8;
  const T shifted = x * T(2 / kPi) + rounder<T>();
  const T turns = shifted - rounder<T>();
  T rest = x - turns * (wide ? T(1.5707963267341256) : T(1.5703125));
  rest -= turns * (wide ? T(6.077100506303966e-11) : T(4.837512969970703e-4));
  rest -= turns * (wide ? T(2.0222662487959506e-21) : T(7.549789954891882e-8));
  rest = at_most(at_least(rest, T(-1)), T(1));
  const auto sine = to_bits(rest * fit::sin_ratio(rest * rest));
  const auto cosine = to_bits(fit::cos_of_square(rest * rest));
  const auto quadrant = to_bits(shifted);
  const auto exchange = (sine ^ cosine) & (0U - (quadrant & 1U));
  constexpr unsigned to_sign = wide ? 62U : 30U;
  return {from_bits(sine ^ exchange ^ ((quadrant & 2U) << to_sign)),
          from_bits(cosine ^ exchange ^ (((quadrant + 1U) & 2U) << to_sign))};
}

// log(1 + x) for 0 <= x <= 1.
template <class T>
WL_INLINE T log_one_plus(T x) {
  const T z = x / (T(2) + x);
  return T(2) * z * fit::atanh_ratio(z * z);
}

template <class T>
struct Tail {
  T erfc;  // erfc(|x|)
  T bell;  // exp(-x^2)
};

template <class T>
WL_INLINE Tail<T> gaussian_tail(T x) {
  const T z = at_most(fabs(x), T(27));
  const T bell = decay(z * z).left;
  const T inverse = T(1) / (z + T(4));
  return {bell * inverse * fit::scaled_erfc((z - T(4)) * inverse), bell};
}

template <class T>
WL_INLINE T normal_cdf(T x) {
  const T tail = T(0.5) * gaussian_tail(x * T(kInverseRootTwo)).erfc;
  return x == T(0) ? T(0.5) : (x < T(0) ? tail : T(1) - tail);
}

template <class T>
WL_INLINE T normal_pdf(T x) {
  return T(kInverseRootTwoPi) * decay(T(0.5) * x * x).left;
}

}  // namespace widelimit
