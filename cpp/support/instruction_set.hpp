// Hot loops are compiled once for each instruction set, and one is chosen at run time.
#pragma once

#include <string>
#include <vector>

#include "formulas/common.hpp"

#if defined(__x86_64__) && defined(__GNUC__)
#define WL_X86_DISPATCH
#endif

// Promises that a loop's iterations are independent. GCC's `omp simd` gives up on the small
// structs that the formulas return, so it is kept for reductions.
#if defined(__clang__)
#define WL_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#elif defined(__GNUC__)
#define WL_INDEPENDENT _Pragma("GCC ivdep")
#else
#define WL_INDEPENDENT
#endif

#define WL_UNROLLED _Pragma("GCC unroll 32")

// Makes a loaded vector stay in its register. GCC would otherwise load it again for each use.
#if defined(WL_X86_DISPATCH) && !defined(__clang__)
#define WL_KEEP_IN_REGISTER(lanes) asm("" : "+v"(lanes))
#else
#define WL_KEEP_IN_REGISTER(lanes)
#endif

namespace widelimit {

enum class InstructionSet : int { baseline, avx2, avx512 };

InstructionSet active_instruction_set();
std::string active_instruction_set_name();
// Returns the names of the sets that this processor runs, from the slowest to the fastest.
std::vector<std::string> supported_instruction_sets();
void force_instruction_set(const std::string& name);

#ifdef WL_X86_DISPATCH
template <class Body>
__attribute__((target("avx2,fma"))) void run_avx2(const Body& body) {
  body.template operator()<32>();
}

template <class Body>
__attribute__((target("avx2,fma,avx512f,avx512dq,avx512vl,avx512bw"))) void run_avx512(
    const Body& body) {
  body.template operator()<64>();
}
#endif

// Calls body.operator()<bytes in a vector register>(), compiled for the active instruction set.
// `body` and every lambda inside it must be marked WL_LAMBDA, and what they call WL_INLINE.
template <class Body>
void with_register_bytes(const Body& body) {
#ifdef WL_X86_DISPATCH
  const InstructionSet active = active_instruction_set();
  if (active == InstructionSet::avx512) {
    run_avx512(body);
    return;
  }
  if (active == InstructionSet::avx2) {
    run_avx2(body);
    return;
  }
#endif
  body.template operator()<16>();
}

// The same, for loops that the compiler vectorises by itself.
template <class Body>
void vectorised(const Body& body) {
  with_register_bytes([&]<Index>() WL_LAMBDA { body(); });
}

}  // namespace widelimit
