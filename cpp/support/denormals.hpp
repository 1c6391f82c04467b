// Vanishing gradients and Adam's state decay into denormals, which x86 handles 100 times slower.
// Arm flushes them too, so that training gives the same numbers there.
#pragma once

#include <cstdint>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace widelimit {

// While it lives, its thread treats denormals as zero.
class FlushedDenormals {
 public:
  FlushedDenormals(const FlushedDenormals&) = delete;
  FlushedDenormals& operator=(const FlushedDenormals&) = delete;
  FlushedDenormals() : before_(control_bits()) { set_control_bits(before_ | kFlush); }
  ~FlushedDenormals() { set_control_bits(before_); }

 private:
#ifdef __SSE2__
  static constexpr std::uint64_t kFlush = 0x8040U;  // flush-to-zero and denormals-are-zero
  static std::uint64_t control_bits() { return _mm_getcsr(); }
  static void set_control_bits(std::uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kFlush = 1U << 24U;  // FPCR.FZ
  static std::uint64_t control_bits() {
    std::uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_control_bits(std::uint64_t bits) {
    asm volatile("msr fpcr, %0" : : "r"(bits) : "memory");
  }
#else
  static constexpr std::uint64_t kFlush = 0;  // other processors keep their denormals
  static std::uint64_t control_bits() { return 0; }
  static void set_control_bits(std::uint64_t /*bits*/) {}
#endif

  std::uint64_t before_;
};

}  // namespace widelimit
