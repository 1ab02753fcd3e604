// Where DySample samples, and how it mixes the four pixels there.
#pragma once

#include "common/vector.cuh"

// Along one axis.
struct Tap {
  // The earlier neighbour, which is moved inwards at the far border so that the later one exists.
  int first;
  // The later one's.
  float share;
};

// `shift` is in input pixels, of which there are `length`. The position is held to the border.
DEVICE Tap tap_at(int output, float shift, int length) {
  const float position = fminf(fmaxf(0.5f * output - 0.25f + shift, 0.0f), length - 1);
  const int first = min(int(position), max(length - 2, 0));
  return {first, position - first};
}

// Upper left, upper right, lower left and lower right.
struct Corners {
  Floats<kChunk> values[4];
};

DEVICE Corners load_corners(const Map& map, int height, int width, int upper_left, int channel) {
  const f16* source = at(map, upper_left, channel);
  const int right = width > 1 ? map.pitch : 0, below = height > 1 ? width * map.pitch : 0;
  return {load_widened<kChunk>(source), load_widened<kChunk>(source + right), load_widened<kChunk>(source + below),
          load_widened<kChunk>(source + below + right)};
}

DEVICE float corner_share(int corner, float right_share, float lower_share) {
  return (corner / 2 ? lower_share : 1.0f - lower_share) * (corner % 2 ? right_share : 1.0f - right_share);
}

DEVICE Floats<kChunk> blend(const Corners& corners, float right_share, float lower_share) {
  Floats<kChunk> sums{};
#pragma unroll
  for (int i = 0; i < 4; ++i) accumulate(sums, corners.values[i], corner_share(i, right_share, lower_share));
  return sums;
}
