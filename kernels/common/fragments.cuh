// A warp's share of a convolution as tensor-core fragments, and the packed weights that feed it.
//
// src/cuda/fragments.rs stores weights as [channel group][step][pair of column tiles][lane], 16 bytes each, so a
// fragment is one load. It also permutes a group's channels, so that each lane ends with neighbouring channels of a
// pixel and stores them at once, with no trip through shared memory.
#pragma once

#include "common/vector.cuh"

// kRows tiles of 16 pixels by one channel group of kColumns tiles of 8.
template <int kRows, int kColumns>
struct WarpTile {
  static constexpr int kChannels = kColumns * 8;
  static constexpr int kLaneChannels = kChannels / 4;
  // 16-byte weight vectors a lane a step.
  static constexpr int kVectors = (kColumns + 1) / 2;

  float sums[kRows][kColumns][4];

  static DEVICE int first_channel(int group) { return group * kChannels + lane_index() % 4 * kLaneChannels; }

  DEVICE void start_from(const Floats<kLaneChannels>& bias) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int i = 0; i < 4 * kColumns; ++i) sums[row][i / 4][i % 4] = bias[i / 4 * 2 + i % 2];
    }
  }

  DEVICE void multiply(int row, uint4 pixels, const uint4 (&weights)[kVectors]) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      mma(sums[row][2 * i], pixels, weights[i].x, weights[i].y);
      if constexpr (kColumns > 1) mma(sums[row][2 * i + 1], pixels, weights[i].z, weights[i].w);
    }
  }

  // This lane's channels of matrix row 8 * octet + lane / 4.
  DEVICE Floats<kLaneChannels> result(int octet) const {
    Floats<kLaneChannels> values;
#pragma unroll
    for (int i = 0; i < kLaneChannels; ++i) values[i] = sums[octet / 2][i / 2][octet % 2 * 2 + i % 2];
    return values;
  }
};

// Which of a convolution's two outputs holds `channel`, as a map that starts at that channel. Null stays null.
DEVICE Map output_from(const Outputs& outputs, int channel) {
  const bool second = channel >= outputs.split;
  f16* data = second ? outputs.maps[1].data : outputs.maps[0].data;
  if (data) data += second ? channel - outputs.split : channel;
  return {data, second ? outputs.maps[1].pitch : outputs.maps[0].pitch};
}
