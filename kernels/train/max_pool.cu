// Max pooling along rows or down columns, and its gradient, which goes to the first pixel that holds the maximum.
//
// Data     NHWC, f16. The forward pass overwrites; the gradient overwrites or adds, and gathers, so it is repeatable.
// Work     A thread owns 8 channels of a pixel. Windows overlap, and we leave that reuse to the cache.
// Bound by latency: the map is 20 x 20 at a 640 x 640 input.

#include "max_pool/window.cuh"
#include "train/spot.cuh"
// After the structs that it uses.
#include "params/max_pool.cuh"

// The row or column that a thread's pixel lies in.
struct Line {
  int step, position, length;

  DEVICE Line(const LinePoolParams& p, const Spot& spot)
      : step(p.down ? p.sides.width : 1),
        position(p.down ? spot.y : spot.x),
        length(p.down ? p.sides.height : p.sides.width) {}
};

extern "C" __global__ __launch_bounds__(SPOT_BLOCK) void line_max(const __grid_constant__ LinePoolParams p) {
  const Spot spot(p.sides);
  const Line line(p, spot);
  wait_for_inputs();
  if (!spot.exists) return;
  const Chunk* centre = reinterpret_cast<const Chunk*>(at(p.input, spot.pixel, spot.channel));
  store(at(p.output, spot.pixel, spot.channel),
        window_max(centre, line.step * (p.input.pitch / kChunk), line.position, line.length));
}

extern "C" __global__ __launch_bounds__(SPOT_BLOCK) void line_max_gradient(const __grid_constant__ LinePoolParams p) {
  const Spot spot(p.sides);
  const Line line(p, spot);
  wait_for_inputs();
  if (!spot.exists) return;
  const auto exists = [&](int shift) { return in_range(line.position + shift, line.length); };
  const auto along = [&](const Map& map, int shift) {
    return load_widened<kChunk>(at(map, spot.pixel + shift * line.step, spot.channel));
  };

  // From the last window that holds this pixel to the first, each starts one pixel earlier. Once an earlier pixel
  // equals ours, ours wins no more, and so turns into NaN, which equals nothing.
  Floats<kChunk> own = along(p.input, 0), sums{};
#pragma unroll
  for (int shift = POOL_REACH; shift >= -POOL_REACH; --shift) {
    if (shift < POOL_REACH && exists(shift - POOL_REACH)) {
      const Floats<kChunk> earlier = along(p.input, shift - POOL_REACH);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) own[i] = earlier[i] == own[i] ? NAN : own[i];
    }
    if (!exists(shift)) continue;
    const Floats<kChunk> maxima = along(p.output, shift), flowing = along(p.output_gradient, shift);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) sums[i] += maxima[i] == own[i] ? flowing[i] : 0.0f;
  }
  deliver(p.target, spot.pixel, spot.channel, sums);
}
