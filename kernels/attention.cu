// Attention among the pixels of a map, plus a depthwise 3x3 of the values as its sense of position.
//
// Data     NHWC, f16; the input holds each head's queries, keys and values. The softmax and the sums are f32.
//          Overwrites the output.
// Work     A warp owns 16 queries and keeps a running softmax, so no matrix of scores is stored and any map size fits.
//          Keys and values stream through two shared-memory stages. In a small batch kSplit warps share their queries
//          and split the keys, which makes kSplit times the blocks.
// Grid     Query tiles, then heads, then images.
// Needs    Channels a head that are multiples of 8 and at most kKey and kValue.
// Bound by latency at the 400 pixels of a 640 x 640 input.

#include "common/attention.cuh"

template <int kKey, int kValue, int kSplit>
struct Attention {
  using Rows = HeadRows<kKey, kValue>;
  static constexpr int kRowBytes = Rows::kRowBytes, kStageBytes = Rows::kTileBytes;
  // Groups of 16 keys that one warp takes of each tile.
  static constexpr int kKeyGroups = ATTENTION_KEY_TILE / 16 / kSplit;
  static constexpr int kBlockQueries = 16 * ATTENTION_WARPS / kSplit;
  // A warp's results for one query: the weighted values, the peak and the total weight, padded to spare the banks.
  static constexpr int kResultFloats = kValue + 8;
  static_assert(ATTENTION_WARPS * 16 * kResultFloats * 4 <= 2 * kStageBytes);

  const AttentionParams& p;
  const int pixels = p.height * p.width, image_start = blockIdx.z * pixels;
  const int head_start = blockIdx.y * (2 * p.key_channels + p.value_channels);
  const int first_query = blockIdx.x * kBlockQueries + warp_index() / kSplit * 16;
  uint4 queries[kKey / 16];
  // For this lane's two queries.
  float peaks[2] = {-INFINITY, -INFINITY}, totals[2] = {};
  float sums[kValue / 8][4] = {};

  DEVICE void load_queries() {
    const auto pair = [&](int row, int column) {
      const int query = min(first_query + lane_index() / 4 + row, pixels - 1), channel = column + lane_index() % 4 * 2;
      return channel < p.key_channels ? load<u32>(at(p.input, image_start + query, head_start + channel)) : 0;
    };
#pragma unroll
    for (int i = 0; i < kKey / 16; ++i)
      queries[i] = {pair(0, 16 * i), pair(8, 16 * i), pair(0, 16 * i + 8), pair(8, 16 * i + 8)};
  }

  DEVICE void copy_tile(int first_key, u8* stage) const {
    const auto part = [&](int first, int channels) {
      return HeadPart{{at(p.input, image_start, head_start + first), p.input.pitch}, channels};
    };
    Rows::copy(part(p.key_channels, p.key_channels), part(2 * p.key_channels, p.value_channels), first_key, pixels,
               stage);
  }

  // Takes in this warp's keys of one tile, of which at least one exists.
  DEVICE void attend(int first_key, u32 rows) {
    const int lane = lane_index(), groups = ceil_div(pixels - first_key, 16);
    float scores[2 * kKeyGroups][4] = {};
#pragma unroll
    for (int group = 0; group < kKeyGroups; ++group) {
      if (group >= groups) break;
      Rows::dot(scores[2 * group], scores[2 * group + 1], queries, rows + 16 * group * kRowBytes);
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float peak = peaks[half];
#pragma unroll
      for (int i = 0; i < 4 * kKeyGroups; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = first_key + i / 2 * 8 + lane % 4 * 2 + i % 2 < pixels ? score * p.scale : -INFINITY;
        peak = fmaxf(peak, score);
      }
#pragma unroll
      for (int bit = 1; bit < 4; bit *= 2) peak = fmaxf(peak, __shfl_xor_sync(kAllLanes, peak, bit));
      const float decay = fast_exp2(peaks[half] - peak);
      peaks[half] = peak, totals[half] *= decay;
#pragma unroll
      for (int i = 0; i < kValue / 4; ++i) sums[i / 2][2 * half + i % 2] *= decay;
#pragma unroll
      for (int i = 0; i < 4 * kKeyGroups; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = fast_exp2(score - peak), totals[half] += score;
      }
    }

#pragma unroll
    for (int group = 0; group < kKeyGroups; ++group) {
      if (group >= groups) break;
      Rows::mix(sums, Rows::as_factor(scores[2 * group], scores[2 * group + 1]),
                rows + 16 * group * kRowBytes + 2 * kKey);
    }
  }

  static DEVICE float* result_of(int warp, int row) {
    return reinterpret_cast<float*>(shared_bytes) + (16 * warp + row) * kResultFloats;
  }

  DEVICE void publish() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* result = result_of(warp_index(), lane_index() / 4 + 8 * half);
#pragma unroll
      for (int i = 0; i < kValue / 8; ++i)
        store(result + 8 * i + lane_index() % 4 * 2, float2{sums[i][2 * half], sums[i][2 * half + 1]});
      const float total = sum_lanes<1, 4>(totals[half]);
      if (lane_index() % 4 == 0) store(result + kValue, float2{peaks[half], total});
    }
  }

  // Merges the warps that split the keys, adds the position term, and stores 4 channels of one query.
  DEVICE void finish(int row, int channel) const {
    const int query = blockIdx.x * kBlockQueries + row;
    if (query >= pixels || channel >= p.value_channels) return;
    float2 states[kSplit];
    float peak = -INFINITY, total = 0.0f;
#pragma unroll
    for (int i = 0; i < kSplit; ++i) {
      states[i] = load<float2>(result_of(row / 16 * kSplit + i, row % 16) + kValue);
      peak = fmaxf(peak, states[i].x);
    }
    Floats<4> mixed{}, result{};
#pragma unroll
    for (int i = 0; i < kSplit; ++i) {
      const float share = fast_exp2(states[i].x - peak);
      accumulate(mixed, load<Floats<4>>(result_of(row / 16 * kSplit + i, row % 16) + channel), share);
      total += share * states[i].y;
    }

    if (p.log_totals && channel == 0)
      p.log_totals[(blockIdx.z * gridDim.y + blockIdx.y) * pixels + query] = peak + __log2f(total);

    const int output_channel = blockIdx.y * p.value_channels + channel;
    if (p.position.weight) {
      result = load<Floats<4>>(p.position.bias + output_channel);
      const int y = query / u32(p.width), x = query - y * p.width;
#pragma unroll
      for (int tap = 0; tap < 9; ++tap) {
        const int dy = tap / 3 - 1, dx = tap % 3 - 1;
        if (!in_range(y + dy, p.height) || !in_range(x + dx, p.width)) continue;
        const f16* value =
            at(p.input, image_start + query + dy * p.width + dx, head_start + 2 * p.key_channels + channel);
        accumulate(result, load_widened<4>(value),
                   load<Floats<4>>(p.position.weight + tap * gridDim.y * p.value_channels + output_channel));
      }
    }
    accumulate(result, mixed, __fdividef(1.0f, total));
    store(at(p.output, image_start + query, output_channel), narrow(result));
  }

  DEVICE void run() {
    wait_for_inputs();
    copy_tile(0, shared_bytes);
    load_queries();
    const int own_keys = warp_index() % kSplit * 16 * kKeyGroups;
    for (int first_key = 0, stage = 0; first_key < pixels; first_key += ATTENTION_KEY_TILE, stage ^= 1) {
      wait_for_copies<0>();
      __syncthreads();  // This tile has landed, and every warp has left the other stage.
      if (first_key + ATTENTION_KEY_TILE < pixels)
        copy_tile(first_key + ATTENTION_KEY_TILE, shared_bytes + (stage ^ 1) * kStageBytes);
      if (first_query < pixels && first_key + own_keys < pixels) {
        attend(first_key + own_keys, shared_address(shared_bytes) + stage * kStageBytes + own_keys * kRowBytes);
      }
    }
    __syncthreads();  // The results overwrite the stages.
    publish();
    __syncthreads();
    for (int item = threadIdx.x; item < kBlockQueries * kValue / 4; item += kAttentionThreads)
      finish(item / (kValue / 4), item % (kValue / 4) * 4);
  }
};

#define DEFINE_KERNEL(key, value, split)                                                                               \
  extern "C" __global__ __launch_bounds__(                                                                             \
      kAttentionThreads, 3) void attention_##key##x##value##_split##split(const __grid_constant__ AttentionParams p) { \
    Attention<key, value, split>{p}.run();                                                                             \
  }
FOR_EACH_ATTENTION_SHAPES(DEFINE_KERNEL)
