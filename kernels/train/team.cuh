// Teams of a block's threads that share a sum, which they take in a fixed order. Neighbouring lanes are members of one
// team where the terms lie side by side in memory, and of neighbouring teams where the results do.
#pragma once

#include "common/vector.cuh"
#include "params/arrays.cuh"

constexpr int kBlockBits = 8;
static_assert(TEAM_BLOCK == 1 << kBlockBits);

DEVICE Team whole_block() { return {0, kBlockBits}; }
DEVICE u32 team_size(Team team) { return 1u << team.bits; }
DEVICE u32 place_in_team(Team team) { return threadIdx.x >> team.first_bit & (team_size(team) - 1); }

// Counted along the grid's first axis.
DEVICE u32 team_index(Team team) {
  const u32 low = threadIdx.x & ((1u << team.first_bit) - 1), high = threadIdx.x >> (team.first_bit + team.bits);
  return blockIdx.x << (kBlockBits - team.bits) | high << team.first_bit | low;
}

// Every thread of the block must call it, and each gets its own team's result.
template <int kCount, class Join>
DEVICE Floats<kCount> fold_team(Team team, Floats<kCount> x, Join join) {
  const int lowest = 1 << team.first_bit, limit = lowest << team.bits, step = max(lowest, kWarpSize);
#pragma unroll 1
  for (int bit = lowest; bit < min(limit, kWarpSize); bit *= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) x[i] = join(x[i], __shfl_xor_sync(kAllLanes, x[i], bit));
  }
  if (limit <= step) return x;

  __shared__ float partials[kCount][TEAM_BLOCK];
  __syncthreads();  // An earlier call's partials have been read.
#pragma unroll
  for (int i = 0; i < kCount; ++i) partials[i][threadIdx.x] = x[i];
  __syncthreads();
  const int first = threadIdx.x & ~(limit - step);
#pragma unroll
  for (int i = 0; i < kCount; ++i) x[i] = partials[i][first];
#pragma unroll 1
  for (int other = first + step; other < first + limit; other += step) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) x[i] = join(x[i], partials[i][other]);
  }
  return x;
}

template <int kCount>
DEVICE Floats<kCount> sum_team(Team team, const Floats<kCount>& x) {
  return fold_team(team, x, [](float a, float b) { return a + b; });
}

DEVICE float sum_team(Team team, float x) { return sum_team(team, Floats<1>{x})[0]; }

// The sum of a few values that are `stride` apart, in every thread of the block.
DEVICE float sum_in_block(const float* values, int count, int stride = 1) {
  float sum = 0.0f;
  for (int index = threadIdx.x; index < count; index += TEAM_BLOCK) sum += values[index * stride];
  return sum_team(whole_block(), sum);
}
