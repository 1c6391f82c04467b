// Vanishing gradients and Adam's state decay into denormals, which x86 handles 100 times slower.
#pragma once

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace widelimit {

// While it lives, its thread treats denormals as zero.
class FlushedDenormals {
 public:
  FlushedDenormals(const FlushedDenormals&) = delete;
  FlushedDenormals& operator=(const FlushedDenormals&) = delete;
#ifdef __SSE2__
  FlushedDenormals() : before_(_mm_getcsr()) { _mm_setcsr(before_ | kFlushBothWays); }
  ~FlushedDenormals() { _mm_setcsr(before_); }

 private:
  static constexpr unsigned kFlushBothWays = 0x8040U;  // flush-to-zero and denormals-are-zero
  unsigned before_;
#else
  FlushedDenormals() = default;
#endif
};

}  // namespace widelimit
