// Max pooling along one direction, of 8 channels.
#pragma once

#include "common/vector.cuh"

using Chunk = Halves<kChunk>;

DEVICE __half2 larger(__half2 a, __half2 b) {
#if __CUDA_ARCH__ >= 800
  return __hmax2(a, b);
#else
  return __floats2half2_rn(fmaxf(__low2float(a), __low2float(b)), fmaxf(__high2float(a), __high2float(b)));
#endif
}

// The maximum around `centre` along one direction, in which it is at `position` of `length`.
DEVICE Chunk window_max(const Chunk* centre, int step, int position, int length) {
  Chunk best = load<Chunk>(centre);
#pragma unroll
  for (int shift = -POOL_REACH; shift <= POOL_REACH; ++shift) {
    if (shift == 0 || !in_range(position + shift, length)) continue;
    const Chunk other = load<Chunk>(centre + shift * step);
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i) best.pairs[i] = larger(best.pairs[i], other.pairs[i]);
  }
  return best;
}
