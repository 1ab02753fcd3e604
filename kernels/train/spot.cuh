// A thread's 8 channels of one pixel. The grid's first axis covers an image in the order of memory, and its second
// counts the images.
#pragma once

#include "train/common.cuh"
#include "train/team.cuh"
// After the structs that it uses.
#include "params/elementwise.cuh"

struct Spot {
  int image, y, x, channel;
  // Counted through the whole batch.
  int pixel;
  bool exists;

  DEVICE Spot(const MapSides& sides) {
    const u32 item = blockIdx.x * SPOT_BLOCK + threadIdx.x, in_image = item / sides.chunks;
    image = blockIdx.y, y = in_image / sides.width, x = in_image - y * sides.width;
    channel = (item - in_image * sides.chunks) * kChunk;
    pixel = image * sides.height * sides.width + in_image;
    exists = y < sides.height;
  }
};
