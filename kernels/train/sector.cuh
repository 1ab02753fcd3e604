// A lane moves 16 bytes at most, so by itself it would ask for a 32-byte sector twice.
#pragma once

#include "common/vector.cuh"

// Each lane gets its own sector, or zeros for null. Two neighbours take a half each of one sector and then of the
// other, and swap. The whole warp must call it.
template <class Value>
DEVICE Value load_sector(const void* own) {
  using Half = Floats<4>;
  static_assert(sizeof(Value) == 2 * sizeof(Half));
  const bool odd = lane_index() % 2;
  const u64 mine = reinterpret_cast<u64>(own), other = __shfl_xor_sync(kAllLanes, mine, 1);
  const auto half_of = [&](u64 sector) {
    return sector ? load<Half>(as_global(reinterpret_cast<const Half*>(sector)) + odd) : Half{};
  };
  Half halves[2] = {half_of(odd ? other : mine), half_of(odd ? mine : other)};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float swapped = __shfl_xor_sync(kAllLanes, odd ? halves[0][i] : halves[1][i], 1);
    halves[0][i] = odd ? swapped : halves[0][i], halves[1][i] = odd ? halves[1][i] : swapped;
  }
  Value value;
  memcpy(&value, halves, sizeof(Value));
  return value;
}
