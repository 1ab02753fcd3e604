// A tile of one head's pixels in shared memory, and the two products that attention and its gradient take with it.
#pragma once

#include "common/vector.cuh"

constexpr int kAttentionThreads = ATTENTION_WARPS * kWarpSize;

// Some channels of one image.
struct HeadPart {
  Map map;
  int channels;
};

DEVICE u32 pack(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const u32&>(pair);
}

// A row holds a key and a value, or two parts of their sizes.
template <int kKey, int kValue>
struct HeadRows {
  // It is an odd number of chunks long, so that ldmatrix meets no bank conflict.
  static constexpr int kRowChunks = (kKey + kValue) / kChunk, kRowBytes = 16 * (kRowChunks + 1);
  static constexpr int kTileBytes = ATTENTION_KEY_TILE * kRowBytes;
  static_assert(kRowChunks % 2 == 0);

  // Starts copying a tile, with zeros for what does not exist. Eight neighbouring lanes take two chunks of four rows
  // that lie two apart: whole sectors, and different banks.
  static DEVICE void copy(const HeadPart& keys, const HeadPart& values, int first_pixel, int pixels, u8* tile) {
    for (int item = threadIdx.x; item < ATTENTION_KEY_TILE * kRowChunks; item += kAttentionThreads) {
      const int line = item / 2 % ATTENTION_KEY_TILE, row = (line & ~7) + line % 4 * 2 + line / 4 % 2;
      const int chunk = item / (2 * ATTENTION_KEY_TILE) * 2 + item % 2;
      const bool is_key = chunk < kKey / kChunk;
      const int own = chunk * kChunk - (is_key ? 0 : kKey);
      const bool exists = first_pixel + row < pixels && own < (is_key ? keys.channels : values.channels);
      const Map source{is_key ? keys.map.data : values.map.data, is_key ? keys.map.pitch : values.map.pitch};
      copy_async(tile + row * kRowBytes + 16 * chunk, at(source, first_pixel + row, own), exists);
    }
    commit_copies();
  }

  // Adds the dot products of a warp's own 16 rows with 8 and 8 rows of a tile, from the address `rows` on.
  template <int kSteps>
  static DEVICE void dot(float (&low)[4], float (&high)[4], const uint4 (&own)[kSteps], u32 rows) {
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const uint4 others = load_matrices(rows + (lane / 16 * 8 + lane % 8) * kRowBytes + 32 * i + lane / 8 % 2 * 16);
      mma(low, own[i], others.x, others.y);
      mma(high, own[i], others.z, others.w);
    }
  }

  // Products that `dot` left, as the left factor of another.
  static DEVICE uint4 as_factor(const float (&low)[4], const float (&high)[4]) {
    return {pack(low[0], low[1]), pack(low[2], low[3]), pack(high[0], high[1]), pack(high[2], high[3])};
  }

  // Adds 16 rows of a tile, weighted.
  template <int kTiles>
  static DEVICE void mix(float (&sums)[kTiles][4], uint4 weights, u32 rows) {
#pragma unroll
    for (int i = 0; i < kTiles / 2; ++i) {
      const uint4 values =
          load_matrices_transposed(rows + lane_index() % 16 * kRowBytes + 32 * i + lane_index() / 16 * 16);
      mma(sums[2 * i], weights, values.x, values.y);
      mma(sums[2 * i + 1], weights, values.z, values.w);
    }
  }
};
