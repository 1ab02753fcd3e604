// What all the training kernels share.
#pragma once

#include "common/vector.cuh"
#include "params/common.cuh"

template <int kCount>
DEVICE Floats<kCount> repeated(float value) {
  Floats<kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = value;
  return values;
}

// Stores some channels of one pixel, or adds them to what is there.
template <int kCount = kChunk>
DEVICE void deliver(const TargetMap& target, int pixel, int channel, Floats<kCount> values) {
  f16* place = at(target.map, pixel, channel);
  if (target.add) accumulate(values, load_widened<kCount>(place));
  store(place, narrow(values));
}
