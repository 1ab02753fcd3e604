// What all the training kernels share.
#pragma once

#include "common/vector.cuh"
#include "params/common.cuh"

// Stores 8 channels of one pixel, or adds them to what is there.
DEVICE void deliver(const TargetMap& target, int pixel, int channel, Floats<kChunk> values) {
  f16* place = at(target.map, pixel, channel);
  if (target.add) accumulate(values, load_widened<kChunk>(place));
  store(place, narrow(values));
}
