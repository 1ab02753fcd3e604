// The Haar transform of one 2x2 block.
#pragma once

#include "common/vector.cuh"

// Pixels in reading order to LL, LH, HL and HH, or back: but for a factor of 4, the transform is its own inverse.
DEVICE Floats<4> haar(const Floats<4>& x) {
  const float top = x[0] + x[1], top_step = x[0] - x[1], bottom = x[2] + x[3], bottom_step = x[2] - x[3];
  return {top + bottom, top_step + bottom_step, top - bottom, top_step - bottom_step};
}
