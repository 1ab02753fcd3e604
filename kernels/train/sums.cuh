// Sums over a batch's pixels, taken in a fixed order: each block leaves its share, and a second launch adds those up.
#pragma once

#include "train/common.cuh"

#include "params/sums.cuh"

// A thread's place among its block's columns.
struct Place {
  int columns, rows, column, row, group;
  bool exists;

  DEVICE Place(Columns all, int threads = COLUMN_THREADS)
      : columns(1 << all.bits),
        rows(threads >> all.bits),
        column(threadIdx.x & (columns - 1)),
        row(threadIdx.x >> all.bits),
        group(blockIdx.x * columns + column),
        exists(group < all.groups) {}
};

// Adds up each column's values for the thread in its first row. The whole block must call it.
template <int kThreads = COLUMN_THREADS, int kCount>
DEVICE Floats<kCount> sum_down(const Place& place, Floats<kCount> values) {
  __shared__ float warp_sums[kThreads / kWarpSize][kCount][kWarpSize];
#pragma unroll 1
  for (int bit = place.columns; bit < kWarpSize; bit *= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] += __shfl_xor_sync(kAllLanes, values[i], bit);
  }
  __syncthreads();  // An earlier call's sums have been read.
#pragma unroll
  for (int i = 0; i < kCount; ++i) warp_sums[warp_index()][i][lane_index()] = values[i];
  __syncthreads();
  if (place.row == 0) {
#pragma unroll 1
    for (int warp = 1; warp < kThreads / kWarpSize; ++warp) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] += warp_sums[warp][i][place.column];
    }
  }
  return values;
}

DEVICE float* share_of(const Shares& shares, int block, u32 channel) {
  return shares.data +
         ((channel / SHARE_CHANNELS * shares.blocks + block) * SHARE_CHANNELS + channel % SHARE_CHANNELS) * 2;
}
