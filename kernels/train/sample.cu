// DySample's sampling at given offsets, and its gradients by the input and by the offsets.
//
// Data     NHWC, f16, with f32 offsets. The input's gradient overwrites or adds, and the rest overwrite.
// Work     Forward, a thread owns 8 channels of an output pixel. For the offsets' gradient a team owns one group of it.
//          An offset can point anywhere, so the input's gradient would scatter, with 16 atomic sums a value. Instead
//          that team files its output pixel in a list at its upper left neighbour, with one exchange, and the next
//          launch gathers from four lists. A list's order is chance, so the sum is in integers, which cannot overflow
//          before FP16 does.
// Bound by memory traffic, but the gathering by the latency of L2.

#include "dysample/bilinear.cuh"
#include "train/spot.cuh"
// After the structs that it uses.
#include "params/sample.cuh"

// Offsets of one direction, at one input pixel.
constexpr int kAlong = 4 * SAMPLE_GROUPS;

DEVICE int group_chunks(const SampleParams& p) { return p.sides.chunks / SAMPLE_GROUPS; }

// Where one group of an output pixel is sampled. Pairs are across and down.
struct Point {
  // The input pixels that it comes from, in the batch, and that it lies to the lower right of, in its image.
  int home, corner;
  // Among the offsets across.
  int index;
  float offsets[2], ranges[2];
  Tap taps[2];

  DEVICE Point(const SampleParams& p, int image, int y, int x, int group) {
    home = (image * p.sides.height + y / 2) * p.sides.width + x / 2, index = 4 * group + y % 2 * 2 + x % 2;
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      const int own = axis * kAlong + index;
      offsets[axis] = p.offsets[int64_t(home) * p.offsets_pitch + own];
      ranges[axis] = p.scope ? 0.5f * sigmoid(p.scope[int64_t(home) * p.scope_pitch + own]) : 0.25f;
      taps[axis] = tap_at(axis ? y : x, offsets[axis] * ranges[axis], axis ? p.sides.height : p.sides.width);
    }
    corner = taps[1].first * p.sides.width + taps[0].first;
  }

  DEVICE Corners corners(const SampleParams& p, int image, int channel) const {
    return load_corners(p.input, p.sides.height, p.sides.width, image * p.sides.height * p.sides.width + corner,
                        channel);
  }
};

extern "C" __global__ __launch_bounds__(SPOT_BLOCK) void sample(const __grid_constant__ SampleParams p) {
  const Spot spot({2 * p.sides.height, 2 * p.sides.width, p.sides.chunks});
  wait_for_inputs();
  if (!spot.exists) return;
  const Point point(p, spot.image, spot.y, spot.x, spot.channel / u32(group_chunks(p) * kChunk));
  const Floats<kChunk> values =
      blend(point.corners(p, spot.image, spot.channel), point.taps[0].share, point.taps[1].share);
  store(at(p.output, spot.pixel, spot.channel), narrow(values));
}

// One group of one image. The groups lie side by side, as a warp reads several at once.
struct Lists {
  const SampleParams& p;
  int image, group;

  DEVICE int64_t place(int index, int count) const { return (int64_t(image) * count + index) * SAMPLE_GROUPS + group; }
  DEVICE int* head(int pixel) const { return p.heads + place(pixel, p.sides.height * p.sides.width); }
  DEVICE SampleLink* link(int output) const { return p.links + place(output, 4 * p.sides.height * p.sides.width); }
};

extern "C" __global__ __launch_bounds__(SPOT_BLOCK) void sample_empty_lists(const __grid_constant__ SampleParams p) {
  const int item = blockIdx.x * SPOT_BLOCK + threadIdx.x, pixel = item / SAMPLE_GROUPS;
  wait_for_inputs();
  if (pixel < p.sides.height * p.sides.width) *Lists{p, int(blockIdx.y), item % SAMPLE_GROUPS}.head(pixel) = -1;
}

// The grid's second axis counts the images, and its teams follow the offsets' own order.
extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void sample_offsets_gradient(
    const __grid_constant__ SampleParams p) {
  const u32 pixels = p.sides.height * p.sides.width, index = team_index(p.team) % kAlong;
  const u32 own_pixel = team_index(p.team) / kAlong, pixel = min(own_pixel, pixels - 1);
  const int image = blockIdx.y, group = index / 4;
  const int y = pixel / p.sides.width * 2 + index / 2 % 2, x = pixel % p.sides.width * 2 + index % 2;
  wait_for_inputs();

  const Point point(p, image, y, x, group);
  Floats<4> products{};
  for (int chunk = place_in_team(p.team); chunk < group_chunks(p); chunk += team_size(p.team)) {
    const int channel = (group * group_chunks(p) + chunk) * kChunk;
    const auto flowing = load_widened<kChunk>(at(p.output, 4 * image * pixels + 2 * y * p.sides.width + x, channel));
    const Corners corners = point.corners(p, image, channel);
#pragma unroll
    for (int i = 0; i < 4 * kChunk; ++i) products[i % 4] += flowing[i / 4] * corners.values[i % 4][i / 4];
  }
  const float right = point.taps[0].share, lower = point.taps[1].share;
  const Floats<2> slopes =
      sum_team(p.team, Floats<2>{(1.0f - lower) * (products[1] - products[0]) + lower * (products[3] - products[2]),
                                 (1.0f - right) * (products[2] - products[0]) + right * (products[3] - products[1])});
  if (own_pixel >= pixels || place_in_team(p.team) != 0) return;

  if (p.links) {
    const Lists lists{p, image, group};
    const int output = 2 * y * p.sides.width + x;
    store(lists.link(output), SampleLink{atomicExch(lists.head(point.corner), output), right, lower});
  }
#pragma unroll
  for (int axis = 0; axis < 2; ++axis) {
    const float position = point.taps[axis].first + point.taps[axis].share, range = point.ranges[axis];
    const bool free = position > 0.0f && position < (axis ? p.sides.height : p.sides.width) - 1;
    const float by_offset = free ? slopes[axis] * range : 0.0f;
    *at(p.offsets_gradient, point.home, axis * kAlong + index) = __float2half(by_offset);
    if (!p.scope) continue;
    const float by_scope = by_offset * point.offsets[axis] * (1.0f - 2.0f * range);
    *at(p.scope_gradient, point.home, axis * kAlong + index) = __float2half(by_scope);
  }
}

extern "C" __global__ __launch_bounds__(SPOT_BLOCK) void sample_input_gradient(const __grid_constant__ SampleParams p) {
  const Spot spot(p.sides);
  wait_for_inputs();
  if (!spot.exists) return;
  const Lists lists{p, spot.image, int(spot.channel / u32(group_chunks(p) * kChunk))};
  const int first_output = 4 * spot.image * p.sides.height * p.sides.width;

  int64_t sums[kChunk] = {};
  // It turns into NaN at a gradient that is not finite, which an integer cannot hold.
  float zero = 0.0f;
#pragma unroll 1
  for (int corner = 0; corner < 4; ++corner) {
    const int y = spot.y - corner / 2, x = spot.x - corner % 2;
    for (int output = y < 0 || x < 0 ? -1 : *lists.head(y * p.sides.width + x); output >= 0;) {
      const auto link = load<SampleLink>(lists.link(output));
      const auto flowing = load_widened<kChunk>(at(p.output, first_output + output, spot.channel));
      const float share = p.fixed_point * corner_share(corner, link.right_share, link.lower_share);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) sums[i] += __float2ll_rn(flowing[i] * share), zero += 0.0f * flowing[i];
      output = link.next;
    }
  }
  Floats<kChunk> values;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) values[i] = float(sums[i]) * (1.0f / p.fixed_point) + zero;
  deliver(p.target, spot.pixel, spot.channel, values);
}
