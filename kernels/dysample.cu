// DySample: a 1x1 convolution gives each channel group four offsets a pixel, and the map is sampled there.
//
// Data     NHWC, f16, with f32 coordinates and sums. Overwrites the output, which is twice the size and usually a view
//          of the concat buffer. Sampling is bilinear, clamped at the border.
// Work     A block owns 4 x 4 input pixels and kGroups of the four channel groups. Its warps split the depth of the
//          offset product on tensor cores; then each thread samples 8 channels at a time.
// Grid     Tiles, then shares of the groups, then images. One group a block fills the card from a small batch.
// Needs    C % 32 == 0.
// Bound by memory traffic, four fifths of it the output.

#include "dysample/bilinear.cuh"

constexpr int kWarps = DYSAMPLE_THREADS / kWarpSize;
constexpr int kTilePixels = DYSAMPLE_TILE * DYSAMPLE_TILE;
// Output pixels of a tile.
constexpr int kPoints = 4 * kTilePixels;
static_assert(kTilePixels == 16, "a tile is the rows of one tensor-core product");

struct alignas(16) Sample {
  // The upper left neighbour.
  int source;
  // Negative past the map's edge.
  int target;
  float right_share, lower_share;
};

// With two filters, the second gives each offset's dynamic range.
template <int kGroups, int kFilters>
DEVICE void dysample(const DySampleParams& p) {
  __shared__ float2 partials[kWarps][kFilters * kGroups * kPoints];
  __shared__ Sample samples[kGroups * kPoints];
  const u32 tiles_across = ceil_div(p.width, DYSAMPLE_TILE);
  const int top = blockIdx.x / tiles_across * DYSAMPLE_TILE, left = blockIdx.x % tiles_across * DYSAMPLE_TILE;
  const int first_group = blockIdx.y * kGroups, image_start = blockIdx.z * p.height * p.width;
  wait_for_inputs();

  // The weights' depth is permuted so that a lane's 16 bytes of a pixel are its share of two steps.
  const auto row_of = [&](int pixel) {
    const int y = min(top + pixel / DYSAMPLE_TILE, p.height - 1), x = min(left + pixel % DYSAMPLE_TILE, p.width - 1);
    return reinterpret_cast<const uint4*>(at(p.input, image_start + y * p.width + x, lane_index() % 4 * kChunk));
  };
  const uint4 *upper_row = row_of(lane_index() / 4), *lower_row = row_of(lane_index() / 4 + 8);
  float offsets[kFilters * kGroups][4] = {};
#pragma unroll 2
  for (int slab = warp_index(); slab < p.channels / 32; slab += kWarps) {
    const uint4 upper = upper_row[4 * slab], lower = lower_row[4 * slab];
#pragma unroll
    for (int i = 0; i < kFilters * kGroups; ++i) {
      const int tile = (slab * kFilters + i / kGroups) * SAMPLE_GROUPS + first_group + i % kGroups;
      const uint4 weights = __ldg(reinterpret_cast<const uint4*>(p.weights) + tile * kWarpSize + lane_index());
      mma(offsets[i], {upper.x, lower.x, upper.y, lower.y}, weights.x, weights.y);
      mma(offsets[i], {upper.z, lower.z, upper.w, lower.w}, weights.z, weights.w);
    }
  }
#pragma unroll
  for (int i = 0; i < 2 * kFilters * kGroups; ++i) {
    partials[warp_index()][i * kWarpSize + lane_index()] = {offsets[i / 2][i % 2 * 2], offsets[i / 2][i % 2 * 2 + 1]};
  }
  __syncthreads();

  // An index is [group][input pixel][output pixel of its four].
  for (int index = threadIdx.x; index < kGroups * kPoints; index += DYSAMPLE_THREADS) {
    const int corner = index % 4, pixel = index / 4 % kTilePixels;
    const auto total = [&](int filter, float2 sum) {
#pragma unroll
      for (const auto& own : partials)
        sum.x += own[filter * kGroups * kPoints + index].x, sum.y += own[filter * kGroups * kPoints + index].y;
      return sum;
    };
    float2 offset = total(0, load<float2>(p.bias + 8 * (first_group + index / kPoints) + 2 * corner));
    if constexpr (kFilters == 2) {
      const float2 scope = total(1, {});
      offset.x *= 2.0f * sigmoid(scope.x), offset.y *= 2.0f * sigmoid(scope.y);
    }
    const int y = 2 * (top + pixel / DYSAMPLE_TILE) + corner / 2, x = 2 * (left + pixel % DYSAMPLE_TILE) + corner % 2;
    const Tap down = tap_at(y, offset.y, p.height), across = tap_at(x, offset.x, p.width);
    const int target = y < 2 * p.height && x < 2 * p.width ? 4 * image_start + y * 2 * p.width + x : -1;
    store(samples + index, Sample{image_start + down.first * p.width + across.first, target, across.share, down.share});
  }
  __syncthreads();

  const int group_chunks = p.channels / (SAMPLE_GROUPS * kChunk);
#pragma unroll 2
  for (int item = threadIdx.x; item < kGroups * kPoints * group_chunks; item += DYSAMPLE_THREADS) {
    const int index = item / p.by_group_chunks;
    const int channel = ((first_group + index / kPoints - index) * group_chunks + item) * kChunk;
    const Sample sample = load<Sample>(samples + index);
    if (sample.target < 0) continue;
    const Corners corners = load_corners(p.input, p.height, p.width, sample.source, channel);
    store(at(p.output, sample.target, channel), narrow(blend(corners, sample.right_share, sample.lower_share)));
  }
}

#define DEFINE_KERNEL(groups, filters)                                                                       \
  extern "C" __global__ __launch_bounds__(DYSAMPLE_THREADS) void dysample_groups##groups##_filters##filters( \
      const __grid_constant__ DySampleParams p) {                                                            \
    dysample<groups, filters>(p);                                                                            \
  }
FOR_EACH_DYSAMPLE_SHAPES(DEFINE_KERNEL)
