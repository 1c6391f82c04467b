// The headers in this folder compile as C++ and as CUDA, so each formula is written once.
#pragma once

#ifdef __CUDACC__
#define WL_INLINE __device__ __forceinline__
#define WL_LAMBDA
#elif defined(__GNUC__)
// Forced inlining lets a formula take on the instruction set of the loop that calls it.
#define WL_INLINE inline __attribute__((always_inline))
#define WL_LAMBDA __attribute__((always_inline))
#else
#define WL_INLINE inline
#define WL_LAMBDA
#endif

namespace widelimit {

using Index = long long;

constexpr double kPi = 3.141592653589793;
constexpr double kInverseRootTwo = 0.7071067811865476;
constexpr double kInverseRootTwoPi = 0.3989422804014327;

template <class T>
WL_INLINE constexpr T epsilon() {
  return sizeof(T) == 8 ? T(2.220446049250313e-16) : T(1.1920928955078125e-7);
}

// at_least is a maximum and at_most a minimum. Both return their first argument when it is NaN.
template <class T>
WL_INLINE T at_least(T value, T floor) {
  return value < floor ? floor : value;
}

template <class T>
WL_INLINE T at_most(T value, T ceiling) {
  return value > ceiling ? ceiling : value;
}

template <class T>
WL_INLINE T square(T value) {
  return value * value;
}

}  // namespace widelimit
