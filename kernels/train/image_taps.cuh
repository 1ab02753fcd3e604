// Gathers an image under a 3x3 filter of stride 2 as `Im2col` would, but without the channel that pads red, green and
// blue to four. So the 27 values fill two steps of a product, and not three.
#pragma once

#include "common/im2col.cuh"
#include "train/sums.cuh"
// After the structs that it uses.
#include "params/conv.cuh"

constexpr int kColours = 3, kImageChannels = 4, kImageValues = 9 * kColours;

// The filter's row for a place along the depth. The padding's rows follow the others, and meet zeros.
DEVICE u32 image_filter_row(u32 place) {
  return place < kImageValues ? place + place / kColours : (place - kImageValues) * kImageChannels + kColours;
}

// Each of the block's last kPixels threads gathers one row of the matrix, through its registers.
template <int kPixels>
struct ImageTaps {
  const int row = int(threadIdx.x) - (PRODUCT_THREADS - kPixels);
  const u32 pixel;

  DEVICE ImageTaps(const GemmParams&, int first_pixel) : pixel(first_pixel + row) {}

  DEVICE void copy_tile(const GemmParams& p, int, u8* tile) const {
    if (row < 0) return;
    const u32 line = pixel / p.width, image = line / p.height;
    const int x = pixel - line * p.width, y = line - image * p.height;
    // A lane loads the middle and right pixels. Its left one is its neighbour's right one.
    uint4 pairs[3] = {};
    uint2 lefts[3] = {};
#pragma unroll
    for (int down = 0; down < 3; ++down) {
      const int top = 2 * y - 1 + down, middle = (image * p.input_height + top) * p.input_width + 2 * x;
      if (pixel >= p.pixels || !in_range(top, p.input_height)) continue;
      pairs[down] = load<uint4>(at(p.input, middle, 0));
      if (lane_index() == 0 && x > 0) lefts[down] = load<uint2>(at(p.input, middle - 1, 0));
    }
    u32 packed[IMAGE_DEPTH / 2] = {};
#pragma unroll
    for (int down = 0; down < 3; ++down) {
      const uint4 own = pairs[down];
      const uint2 handed{__shfl_up_sync(kAllLanes, own.z, 1), __shfl_up_sync(kAllLanes, own.w, 1)};
      const uint2 left = lane_index() > 0 && x > 0 ? handed : lefts[down];
      const u32 words[3][2] = {{left.x, left.y}, {own.x, own.y}, {own.z, own.w}};
#pragma unroll
      for (int i = 0; i < 3 * kColours; ++i) {
        const int place = down * 3 * kColours + i, colour = i % kColours;
        packed[place / 2] |= (words[i / kColours][colour / 2] >> colour % 2 * 16 & 0xffff) << place % 2 * 16;
      }
    }
#pragma unroll
    for (int chunk = 0; chunk < IMAGE_DEPTH / kChunk; ++chunk) {
      const u32* four = packed + 4 * chunk;
      store(tile + swizzled_offset(row, chunk), uint4{four[0], four[1], four[2], four[3]});
    }
  }
};
