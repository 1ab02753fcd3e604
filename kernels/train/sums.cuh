// Sums over a batch's pixels, taken in a fixed order: each block leaves its share, and a second launch adds those up.
#pragma once

#include "train/common.cuh"
#include "train/team.cuh"

#include "params/sums.cuh"

static_assert(COLUMN_THREADS == TEAM_BLOCK);

// A thread's place among its block's columns.
struct Place {
  const Columns all;
  const int columns = 1 << all.bits, rows = COLUMN_THREADS >> all.bits;
  const int column = threadIdx.x & (columns - 1), row = threadIdx.x >> all.bits;
  const int group = blockIdx.x * columns + column;
  const bool exists = group < all.groups;
};

// Adds up each column's values. The whole block must call it.
template <int kCount>
DEVICE Floats<kCount> sum_down(const Place& place, const Floats<kCount>& values) {
  return sum_team({place.all.bits, kBlockBits - place.all.bits}, values);
}

DEVICE float* share_of(const Shares& shares, int block, u32 channel) {
  return shares.data +
         ((channel / SHARE_CHANNELS * shares.blocks + block) * SHARE_CHANNELS + channel % SHARE_CHANNELS) * 2;
}
