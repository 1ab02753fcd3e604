// SPPF's pooling: up to three 5x5 max pools at stride 1, each of the one before, in one launch.
//
// Data     NHWC, f16. Overwrites the outputs. Padding never wins.
// Work     A block holds 16 channels of a tile, with two pixels of halo a pool, in shared memory. Each pool is a pass
//          along the rows and a pass down the columns; a thread takes 8 channels of a pixel.
// Grid     Tiles, then channels, then images.
// Bound by latency: the map is 20 x 20 at a 640 x 640 input.

#include "max_pool/window.cuh"

constexpr int kChunks = POOL_CHANNELS / kChunk;

extern "C" __global__ __launch_bounds__(POOL_THREADS) void max_pool(const __grid_constant__ PoolParams p) {
  const u32 tiles_across = ceil_div(p.width, p.tile);
  const int tile_top = blockIdx.x / tiles_across * p.tile, tile_left = blockIdx.x % tiles_across * p.tile;
  // The region is clipped to the map. At its other edges the results are wrong, but only in the halo.
  const int halo = POOL_REACH * p.pools, top = max(tile_top - halo, 0), left = max(tile_left - halo, 0);
  const int height = min(tile_top + p.tile + halo, p.height) - top,
            width = min(tile_left + p.tile + halo, p.width) - left;
  const int channel = blockIdx.y * POOL_CHANNELS + threadIdx.x % kChunks * kChunk;
  Chunk* pooled = reinterpret_cast<Chunk*>(shared_bytes);
  Chunk* row_maxima = pooled + height * width * kChunks;
  const auto for_each_pixel = [&](auto body) {
    for (u32 item = threadIdx.x; item < height * width * kChunks && channel < p.channels; item += POOL_THREADS) {
      const int y = item / kChunks / width, x = item / kChunks - y * width;
      body(item, y, x, (blockIdx.z * p.height + top + y) * p.width + left + x);
    }
    __syncthreads();  // The next pass reads its neighbours' results.
  };
  wait_for_inputs();

  for_each_pixel(
      [&](int item, int, int, int pixel) { store(pooled + item, load<Chunk>(at(p.input, pixel, channel))); });
  for (int pool = 0; pool < p.pools; ++pool) {
    for_each_pixel(
        [&](int item, int, int x, int) { store(row_maxima + item, window_max(pooled + item, kChunks, x, width)); });
    for_each_pixel([&](int item, int y, int x, int pixel) {
      const Chunk best = window_max(row_maxima + item, width * kChunks, y, height);
      store(pooled + item, best);
      if (in_range(top + y - tile_top, p.tile) && in_range(left + x - tile_left, p.tile))
        store(at(p.outputs[pool], pixel, channel), best);
    });
  }
}
