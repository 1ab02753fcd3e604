// The gradient of attention. The forward pass is that of ../attention.cu, which notes what each softmax divided by.
//
// Data     NHWC, f16, with f32 sums. Overwrites the target or adds to it. Each value has one owner, so sums repeat.
//          The gradient of the scores passes through scratch in f16, which grows as the square of the pixels.
// Work     The first launch takes a note for each query. In the second a warp owns 16 keys and their values, and works
//          the softmax out again while the queries and the output's gradient stream through two shared-memory stages.
//          In the third a warp owns 16 queries, and the keys and the scores' gradient stream.
// Grid     Tiles of pixels, then heads, then images.
// Needs    Channels a head that are multiples of 8 and at most kKey and kValue.
// Bound by shared-memory reads, as each feeds only 16 rows.

#include "common/attention.cuh"
#include "train/common.cuh"

#include "params/attention.cuh"

static_assert(ATTENTION_KEY_TILE == 16 * ATTENTION_WARPS);

// A block's tile of one head of one image.
struct HeadTile {
  const AttentionGradientParams& p;
  const AttentionParams& forward = p.forward;
  const int pixels = forward.height * forward.width, image_start = blockIdx.z * pixels;
  const int keys = forward.key_channels, values = forward.value_channels, head_start = blockIdx.y * (2 * keys + values);
  const int head = blockIdx.z * gridDim.y + blockIdx.y, tile_start = blockIdx.x * ATTENTION_KEY_TILE;
  const int warp_start = tile_start + 16 * warp_index();
  float2* const notes = reinterpret_cast<float2*>(p.notes) + head * gridDim.x * ATTENTION_KEY_TILE;

  DEVICE HeadPart part(const Map& map, int first, int channels) const {
    return {{at(map, image_start, first), map.pitch}, channels};
  }

  // Streams all the pixels of two parts through the stages. `meet` takes 16 of them, of which at least one exists.
  template <class Rows, class Meet>
  DEVICE void stream(const HeadPart& left, const HeadPart& right, Meet meet) const {
    Rows::copy(left, right, 0, pixels, shared_bytes);
    for (int first = 0, stage = 0; first < pixels; first += ATTENTION_KEY_TILE, stage ^= 1) {
      wait_for_copies<0>();
      __syncthreads();  // This tile has landed, and every warp has left the other stage.
      if (first + ATTENTION_KEY_TILE < pixels)
        Rows::copy(left, right, first + ATTENTION_KEY_TILE, pixels, shared_bytes + (stage ^ 1) * Rows::kTileBytes);
      if (warp_start >= pixels) continue;
#pragma unroll 1
      for (int row = 0; row < min(ATTENTION_KEY_TILE, pixels - first); row += 16) {
        meet(first + row, shared_address(shared_bytes) + stage * Rows::kTileBytes + row * Rows::kRowBytes);
      }
    }
  }

  // A lane's two rows are these pixels. Neighbouring lanes first swap pairs, so that each has four channels and a
  // row's lanes fill a sector.
  template <int kTiles>
  DEVICE void finish(const float (&sums)[kTiles][4], const int (&own_pixels)[2], int first_channel, int channels,
                     float scale) const {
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
      const int pixel = own_pixels[half], channel = 16 * sixteen + 8 * odd + lane_index() % 4 / 2 * 4;
      if (pixel < pixels && channel < channels) deliver(p.target, image_start + pixel, first_channel + channel, result);
    }
  }
};

// Two lanes share a query.
extern "C" __global__ __launch_bounds__(kAttentionThreads) void attention_notes(
    const __grid_constant__ AttentionGradientParams p) {
  const HeadTile tile{p};
  const int query = tile.tile_start + threadIdx.x / 2;
  wait_for_inputs();
  float log_total = 0.0f, dot = 0.0f;
  if (query < tile.pixels) {
    log_total = p.forward.log_totals[tile.head * tile.pixels + query];
#pragma unroll 4
    for (int channel = threadIdx.x % 2 * kChunk; channel < tile.values; channel += 2 * kChunk) {
      const auto chunk_of = [&](const Map& map) {
        return load_widened<kChunk>(at(map, tile.image_start + query, blockIdx.y * tile.values + channel));
      };
      const Floats<kChunk> output = chunk_of(p.forward.output), flowing = chunk_of(p.output_gradient);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) dot += output[i] * flowing[i];
    }
  }
  dot = sum_lanes<1, 2>(dot);
  if (threadIdx.x % 2 == 0) tile.notes[query] = {log_total, dot};
}

template <int kSteps>
DEVICE void load_steps(uint4 (&steps)[kSteps], u32 row) {
#pragma unroll
  for (int i = 0; i < kSteps; ++i) steps[i] = load_matrices(row + 32 * i);
}

template <int kKey, int kValue>
DEVICE void keys_gradient(const HeadTile& tile) {
  using Rows = HeadRows<kKey, kValue>;
  const AttentionGradientParams& p = tile.p;
  const int lane = lane_index(), keys_start = tile.head_start + tile.keys, values_start = keys_start + tile.keys;
  const int own_pixels[2] = {tile.warp_start + lane / 4, tile.warp_start + lane / 4 + 8};
  wait_for_inputs();

  Rows::copy(tile.part(p.forward.input, keys_start, tile.keys), tile.part(p.forward.input, values_start, tile.values),
             tile.tile_start, tile.pixels, shared_bytes);
  wait_for_copies<0>();
  __syncthreads();
  uint4 own_keys[kKey / 16], own_values[kValue / 16];
  const u32 own_row = shared_address(shared_bytes) + (16 * warp_index() + lane % 16) * Rows::kRowBytes + lane / 16 * 16;
  load_steps(own_keys, own_row), load_steps(own_values, own_row + 2 * kKey);
  __syncthreads();  // The stage is free.

  float key_sums[kKey / 8][4] = {}, value_sums[kValue / 8][4] = {};
  const auto meet = [&](int first_query, u32 rows) {
    float shares[2][4] = {}, slopes[2][4] = {};
    Rows::dot(shares[0], shares[1], own_keys, rows);
    Rows::dot(slopes[0], slopes[1], own_values, rows + 2 * kKey);
#pragma unroll
    for (int eight = 0; eight < 2; ++eight) {
      const int query = first_query + 8 * eight + lane % 4 * 2;
      const auto notes = load<Floats<4>>(tile.notes + query);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float log_share = shares[eight][i] * p.forward.scale - notes[i % 2 * 2];
        shares[eight][i] = query + i % 2 < tile.pixels ? fast_exp2(log_share) : 0.0f;
        slopes[eight][i] = (slopes[eight][i] - notes[i % 2 * 2 + 1]) * shares[eight][i];
      }
    }
    const uint4 factor = Rows::as_factor(slopes[0], slopes[1]);
    Rows::mix(key_sums, factor, rows);
    Rows::mix(value_sums, Rows::as_factor(shares[0], shares[1]), rows + 2 * kKey);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (own_pixels[half] >= tile.pixels) continue;
      store(at(p.slopes, tile.head * tile.pixels + own_pixels[half], first_query + lane % 4 * 4),
            half ? uint2{factor.y, factor.w} : uint2{factor.x, factor.z});
    }
  };
  tile.stream<Rows>(tile.part(p.forward.input, tile.head_start, tile.keys),
                    tile.part(p.output_gradient, blockIdx.y * tile.values, tile.values), meet);
  tile.finish(key_sums, own_pixels, keys_start, tile.keys, p.forward.scale / kLog2E);
  tile.finish(value_sums, own_pixels, values_start, tile.values, 1.0f);
}

template <int kKey>
DEVICE void queries_gradient(const HeadTile& tile) {
  using Rows = HeadRows<kKey, ATTENTION_KEY_TILE>;
  const AttentionGradientParams& p = tile.p;
  const int lane = lane_index();
  const HeadPart slopes{{at(p.slopes, tile.head * tile.pixels, tile.tile_start), p.slopes.pitch},
                        p.slopes.pitch - tile.tile_start};
  const u32 own_slopes = (lane / 16 * 8 + lane % 8) * Rows::kRowBytes + 2 * (kKey + 16 * warp_index() + (lane & 8));
  wait_for_inputs();

  float sums[kKey / 8][4] = {};
  tile.stream<Rows>(tile.part(p.forward.input, tile.head_start + tile.keys, tile.keys), slopes,
                    [&](int, u32 rows) { Rows::mix(sums, load_matrices_transposed(rows + own_slopes), rows); });
  const auto query_of = [&](int place) { return tile.warp_start + place / 2 % 2 * 8 + place / 4 * 2 + place % 2; };
  tile.finish(sums, {query_of(lane / 4), query_of(lane / 4 + 8)}, tile.head_start, tile.keys, p.forward.scale / kLog2E);
}

#define DEFINE_KERNEL(name, key, value, ...)                                                                      \
  extern "C" __global__ __launch_bounds__(kAttentionThreads, 2) void attention_##name##_gradient_##key##x##value( \
      const __grid_constant__ AttentionGradientParams p) {                                                        \
    name##_gradient<__VA_ARGS__>(HeadTile{p});                                                                    \
  }
// A batch has blocks enough without the shapes that split the keys.
#define DEFINE_SPLIT1(key, value) DEFINE_KERNEL(keys, key, value, key, value) DEFINE_KERNEL(queries, key, value, key)
#define DEFINE_SPLIT4(key, value)
#define DEFINE_KERNELS(key, value, split) DEFINE_SPLIT##split(key, value)
FOR_EACH_ATTENTION_SHAPES(DEFINE_KERNELS)
