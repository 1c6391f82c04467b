#include "support/instruction_set.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <stdexcept>

namespace widelimit {
namespace {

constexpr std::array<const char*, 3> kNames{"baseline", "avx2", "avx512"};

InstructionSet fastest() {
#ifdef WL_X86_DISPATCH
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    return wide ? InstructionSet::avx512 : InstructionSet::avx2;
  }
#endif
  return InstructionSet::baseline;
}

std::atomic<InstructionSet>& chosen() {
  static std::atomic<InstructionSet> set{fastest()};
  return set;
}

}  // namespace

InstructionSet active_instruction_set() { return chosen().load(std::memory_order_relaxed); }

std::string active_instruction_set_name() {
  return kNames.at(static_cast<int>(active_instruction_set()));
}

std::vector<std::string> supported_instruction_sets() {
  return {kNames.begin(), kNames.begin() + static_cast<int>(fastest()) + 1};
}

void force_instruction_set(const std::string& name) {
  const auto names = supported_instruction_sets();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    throw std::invalid_argument("this processor does not run the instruction set " + name);
  }
  chosen().store(static_cast<InstructionSet>(found - names.begin()));
}

}  // namespace widelimit
