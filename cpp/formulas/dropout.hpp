// Dropout's mask is a hash of each value's index, so it needs no storage and is the same on any
// device.
#pragma once

#include "common.hpp"

namespace widelimit {

// MurmurHash3's finaliser.
WL_INLINE unsigned scrambled(unsigned x) {
  x = (x ^ (x >> 16U)) * 0x85EBCA6BU;
  x = (x ^ (x >> 13U)) * 0xC2B2AE35U;
  return x ^ (x >> 16U);
}

// Returns the hash key for a network's mask number `mask`.
WL_INLINE unsigned mask_key(Index network_key, Index mask) {
  return scrambled(static_cast<unsigned>(network_key) + scrambled(static_cast<unsigned>(mask)));
}

// Returns 0 if the value at index `place` is dropped, and otherwise the value times `gain`.
// `threshold` is the dropout rate times 2^32, and `gain` is 1/(1 - rate).
template <class T>
WL_INLINE T dropped_out(T value, unsigned place, unsigned key, unsigned threshold, T gain) {
  return scrambled((place * 0x9E3779B9U) ^ key) < threshold ? T(0) : value * gain;
}

}  // namespace widelimit
