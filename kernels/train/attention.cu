// The gradient of attention. The forward pass is that of ../attention.cu, which notes what each softmax divided by.
//
// Data     NHWC, f16, with f32 sums. Overwrites the target or adds to it. Each value has one owner, so sums repeat.
// Work     Two launches each work the softmax out again, 16 x 16 at a time. In the first a warp owns 16 queries, and
//          keys and values stream through two shared-memory stages. In the second it owns 16 keys and their values, and
//          the queries and the output's gradient stream.
// Grid     Tiles of pixels, then heads, then images.
// Needs    Channels a head that are multiples of 8 and at most kKey and kValue.
// Bound by shared-memory reads, as each feeds only 16 rows.

#include "common/attention.cuh"
#include "train/common.cuh"

#include "params/attention.cuh"

template <int kKey, int kValue, bool kOwnsKeys>
struct AttentionGradient {
  using Rows = HeadRows<kKey, kValue>;
  static constexpr int kRowBytes = Rows::kRowBytes, kStageBytes = Rows::kTileBytes;
  static_assert(ATTENTION_KEY_TILE == 16 * ATTENTION_WARPS);

  const AttentionGradientParams& p;
  const AttentionParams& forward = p.forward;
  const int pixels = forward.height * forward.width, image_start = blockIdx.z * pixels;
  const int keys = forward.key_channels, values = forward.value_channels, head_start = blockIdx.y * (2 * keys + values);
  const int head = blockIdx.z * gridDim.y + blockIdx.y, tile_start = blockIdx.x * ATTENTION_KEY_TILE;
  // This lane has this pixel, and the eighth after it.
  const int own_pixel = tile_start + 16 * warp_index() + lane_index() / 4;
  float2* const notes = reinterpret_cast<float2*>(p.notes) + head * gridDim.x * ATTENTION_KEY_TILE;
  // The warp's keys and values, or its queries and their outputs' gradients.
  uint4 own_keys[kKey / 16], own_values[kValue / 16];
  float2 own_notes[2];
  float key_sums[kKey / 8][4] = {}, value_sums[kValue / 8][4] = {};

  DEVICE HeadPart part(const Map& map, int first, int channels) const {
    return {{at(map, image_start, first), map.pitch}, channels};
  }

  DEVICE void copy_tile(bool of_keys, int first_pixel, u8* stage) const {
    const HeadPart second = of_keys ? part(forward.input, head_start + 2 * keys, values)
                                    : part(p.output_gradient, blockIdx.y * values, values);
    Rows::copy(part(forward.input, head_start + of_keys * keys, keys), second, first_pixel, pixels, stage);
  }

  template <int kSteps>
  static DEVICE void load_own(uint4 (&own)[kSteps], const u8* columns) {
    const u32 row =
        shared_address(columns) + (16 * warp_index() + lane_index() % 16) * kRowBytes + lane_index() / 16 * 16;
#pragma unroll
    for (int i = 0; i < kSteps; ++i) own[i] = load_matrices(row + 32 * i);
  }

  static DEVICE float dot(u32 first, u32 second) {
    const Floats<2> a = widen(reinterpret_cast<const Halves<2>&>(first)),
                    b = widen(reinterpret_cast<const Halves<2>&>(second));
    return a[0] * b[0] + a[1] * b[1];
  }

  DEVICE void take_notes(const u8* outputs_stage) {
    uint4 outputs[kValue / 16];
    load_own(outputs, outputs_stage + 2 * kKey);
    float dots[2] = {};
#pragma unroll
    for (int i = 0; i < kValue / 16; ++i) {
      dots[0] += dot(outputs[i].x, own_values[i].x) + dot(outputs[i].z, own_values[i].z);
      dots[1] += dot(outputs[i].y, own_values[i].y) + dot(outputs[i].w, own_values[i].w);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = own_pixel + 8 * half;
      own_notes[half] = {query < pixels ? forward.log_totals[head * pixels + query] : 0.0f,
                         sum_lanes<1, 4>(dots[half])};
      if (lane_index() % 4 == 0) notes[query] = own_notes[half];
    }
  }

  DEVICE void load_own_rows() {
    copy_tile(kOwnsKeys, tile_start, shared_bytes);
    if constexpr (!kOwnsKeys) {
      const HeadPart outputs = part(forward.output, blockIdx.y * values, values);
      Rows::copy({outputs.map, 0}, outputs, tile_start, pixels, shared_bytes + kStageBytes);
    }
    wait_for_copies<0>();
    __syncthreads();
    load_own(own_keys, shared_bytes), load_own(own_values, shared_bytes + 2 * kKey);
    if constexpr (!kOwnsKeys) take_notes(shared_bytes + kStageBytes);
    __syncthreads();  // The stages are free.
  }

  // Takes in 16 of the other side's pixels, of which at least one exists.
  DEVICE void meet(int first_other, u32 rows) {
    float shares[2][4] = {}, slopes[2][4] = {};
    Rows::dot(shares[0], shares[1], own_keys, rows);
    Rows::dot(slopes[0], slopes[1], own_values, rows + 2 * kKey);
#pragma unroll
    for (int eight = 0; eight < 2; ++eight) {
      const int other = first_other + 8 * eight + lane_index() % 4 * 2;
      Floats<4> others_notes;
      if constexpr (kOwnsKeys) others_notes = load<Floats<4>>(notes + other);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 note = kOwnsKeys ? float2{others_notes[i % 2 * 2], others_notes[i % 2 * 2 + 1]} : own_notes[i / 2];
        shares[eight][i] = other + i % 2 < pixels ? fast_exp2(shares[eight][i] * forward.scale - note.x) : 0.0f;
        slopes[eight][i] = (slopes[eight][i] - note.y) * shares[eight][i];
      }
    }
    Rows::mix(key_sums, slopes[0], slopes[1], rows);
    if constexpr (kOwnsKeys) Rows::mix(value_sums, shares[0], shares[1], rows + 2 * kKey);
  }

  // Neighbouring lanes first swap pairs, so that each has four channels and a row's lanes fill a sector.
  template <int kTiles>
  DEVICE void finish(const float (&sums)[kTiles][4], int first_channel, int channels, float scale) const {
    const bool odd = lane_index() % 2;
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const int sixteen = i / 2, half = i % 2;
      Floats<4> result;
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const float low = scale * sums[2 * sixteen][2 * half + j], high = scale * sums[2 * sixteen + 1][2 * half + j];
        const float swapped = __shfl_xor_sync(kAllLanes, odd ? low : high, 1);
        result[j] = odd ? swapped : low, result[2 + j] = odd ? high : swapped;
      }
      const int pixel = own_pixel + 8 * half, channel = 16 * sixteen + 8 * odd + lane_index() % 4 / 2 * 4;
      if (pixel < pixels && channel < channels) deliver(p.target, image_start + pixel, first_channel + channel, result);
    }
  }

  DEVICE void run() {
    wait_for_inputs();
    load_own_rows();
    copy_tile(!kOwnsKeys, 0, shared_bytes);
    for (int first = 0, stage = 0; first < pixels; first += ATTENTION_KEY_TILE, stage ^= 1) {
      wait_for_copies<0>();
      __syncthreads();  // This tile has landed, and every warp has left the other stage.
      if (first + ATTENTION_KEY_TILE < pixels)
        copy_tile(!kOwnsKeys, first + ATTENTION_KEY_TILE, shared_bytes + (stage ^ 1) * kStageBytes);
      if (tile_start + 16 * warp_index() >= pixels) continue;
#pragma unroll 1
      for (int row = 0; row < min(ATTENTION_KEY_TILE, pixels - first); row += 16) {
        meet(first + row, shared_address(shared_bytes) + stage * kStageBytes + row * kRowBytes);
      }
    }
    finish(key_sums, head_start + kOwnsKeys * keys, keys, forward.scale / kLog2E);
    if constexpr (kOwnsKeys) finish(value_sums, head_start + 2 * keys, values, 1.0f);
  }
};

#define DEFINE_KERNEL(name, owns_keys, key, value)                                                                \
  extern "C" __global__ __launch_bounds__(kAttentionThreads, 2) void attention_##name##_gradient_##key##x##value( \
      const __grid_constant__ AttentionGradientParams p) {                                                        \
    AttentionGradient<key, value, owns_keys>{p}.run();                                                            \
  }
// A batch has blocks enough without the shapes that split the keys.
#define DEFINE_SPLIT1(key, value) DEFINE_KERNEL(queries, false, key, value) DEFINE_KERNEL(keys, true, key, value)
#define DEFINE_SPLIT4(key, value)
#define DEFINE_KERNELS(key, value, split) DEFINE_SPLIT##split(key, value)
FOR_EACH_ATTENTION_SHAPES(DEFINE_KERNELS)
