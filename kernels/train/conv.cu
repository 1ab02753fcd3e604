// Dense convolution for training, and its input's gradient, which is a convolution by the turned filter.
//
// Data     NHWC channel views, f16, with f32 sums. `pack_filter` first rounds the f32 weights into a matrix. Overwrites
//          the target or adds to it, and can leave each tile's share of the batch norm's sums.
// Work     A block owns 128 consecutive pixels by kChannels outputs. The gradient of stride 2 comes in four phases of
//          1, 2, 2 and 4 taps, one for each pixel of a 2x2, so no zero is multiplied.
// Grid     Channel blocks within phases within tiles, so that those that share pixels meet in L2. Then images, if each
//          has a filter of its own.
// Bound by memory on 1x1 filters, and by L2 traffic on 3x3 ones, as each tap reads the input again.

#include "train/product.cuh"

// A warp takes 8 outputs by 16 of the depth at a time: whole sectors, whichever way round the weights lie.
extern "C" __global__ __launch_bounds__(PACK_THREADS) void pack_filter(const __grid_constant__ PackParams p) {
  const int output = (blockIdx.y * PACK_THREADS / kWarpSize + warp_index()) * PACK_OUTPUTS + lane_index() / 4;
  const float* weights = p.weights + int64_t(blockIdx.z) * p.image_stride + output * p.output_stride;
  wait_for_inputs();
  Floats<4> values[kTileSteps] = {};
  const auto place_of = [](int step) -> int { return blockIdx.x * GEMM_DEPTH + 16 * step + lane_index() % 4 * 4; };
#pragma unroll
  for (int step = 0; step < kTileSteps; ++step) {
    const u32 place = place_of(step), tap = place / p.inputs;
    if (output >= p.outputs || place >= p.depth) continue;
    if (p.inputs == kImageChannels) {
#pragma unroll
      for (int i = 0; i < 4; ++i) values[step][i] = weights[image_filter_row(place + i) * p.input_stride];
      continue;
    }
    const float* source = weights + p.tap_starts[tap] + (place - tap * p.inputs) * p.input_stride;
    if (p.input_stride == 1) {
      values[step] = load<Floats<4>>(source);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) values[step][i] = source[i * p.input_stride];
    }
  }
#pragma unroll
  for (int step = 0; step < kTileSteps; ++step) {
    if (output >= p.outputs || place_of(step) >= p.depth) continue;
    store(at(p.matrix, blockIdx.z * p.outputs + output, place_of(step)), narrow(values[step]));
  }
}

// Sums over the eight lanes that have the same channels. Each round halves the values that a lane carries on, and lane
// 4g + t ends with the sum of value g % kCount.
template <int kCount>
DEVICE float sum_over_pixels(Floats<kCount> values) {
#pragma unroll
  for (int half = kCount / 2; half > 0; half /= 2) {
    const bool upper = lane_index() & 4 * half;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      if (i >= half) continue;
      const float low = values[i], high = values[i + half];
      values[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, 4 * half);
    }
  }
  return sum_lanes<4 * kCount>(values[0]);
}

template <Kind kKind, int kChannels>
struct Conv {
  using Sums = Product<kKind, CONV_SLABS, kChannels, false>;
  using Tile = typename Sums::Tile;
  static constexpr int kPixels = CONV_SLABS * SLAB_ROWS, kOctets = 2 * CONV_SLABS, kWarps = PRODUCT_THREADS / kWarpSize;
  static constexpr int kGroups = Sums::kGroups, kLaneChannels = Tile::kLaneChannels;
  static_assert(kGroups <= kWarps);

  const ConvParams& p;
  const int channels = p.phases[0].channels;
  const u32 channel_blocks = ceil_div(channels, kChannels), box = blockIdx.x / channel_blocks;
  const int tile = box / p.phase_count, phase = box - tile * p.phase_count;
  const int first_channel = (blockIdx.x - box * channel_blocks) * kChannels;
  const int first_pixel = blockIdx.y * p.span + tile * kPixels;
  const GemmParams& gemm = p.phases[phase];
  // A depth that the compiler knows spares the registers of the loop.
  Sums sums{kKind == kShallow ? 1 : kKind == kImage ? IMAGE_DEPTH / 16 : gemm.steps};

  DEVICE int channel_of(int group) const { return first_channel + Tile::first_channel(group); }

  // The columns are permuted as `fragments.cuh` describes.
  DEVICE void copy_weights(int index, u8* target) const {
    const int column = threadIdx.x / kTileChunks, chunk = index * kTileChunks + threadIdx.x % kTileChunks;
    const int channel = first_channel + column % 8 / 2 * kLaneChannels + column / 8 * 2 + column % 2;
    const bool is_inside = column < kChannels && chunk < gemm.tap_rows * gemm.tap_columns * gemm.tap_chunks;
    const f16* source = at({gemm.weights, p.matrix_pitch}, blockIdx.y * channels + channel, chunk * kChunk);
    target += swizzled_offset(column, threadIdx.x % kTileChunks);
#pragma unroll
    for (int i = 0; i < Sums::kColumns / 16; ++i) {
      const int further = i / 2 * 32 + i % 2 * 4;
      copy_async(target + 16 * i * kTileRowBytes, source + further * p.matrix_pitch,
                 is_inside && channel + further < channels);
    }
  }

  // Negative if there is none.
  DEVICE int target_pixel(int octet) const {
    const u32 pixel = first_pixel + Sums::row_of(octet);
    if (pixel >= (blockIdx.y + 1) * p.span) return -1;
    if (p.phase_count == 1) return pixel;
    const u32 line = pixel / gemm.width, image = line / gemm.height;
    const int x = 2 * (pixel - line * gemm.width) + phase % 2, y = 2 * (line - image * gemm.height) + phase / 2;
    return x < p.target_width && y < p.target_height ? int(image * p.target_height + y) * p.target_width + x : -1;
  }

  // From the bias, or from what the target holds.
  DEVICE void start(const int (&pixels)[kOctets]) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const bool has_bias = gemm.bias && channel_of(group) < channels;
      sums.tiles[group].start_from(has_bias ? load<Floats<kLaneChannels>>(gemm.bias + channel_of(group))
                                            : Floats<kLaneChannels>{});
    }
    if (!p.target.add) return;
#pragma unroll
    for (int i = 0; i < kGroups * kOctets; ++i) {
      const int group = i / kOctets, octet = i % kOctets;
      Halves<kLaneChannels> held{};
      if (pixels[octet] >= 0 && channel_of(group) < channels) {
        held = load<Halves<kLaneChannels>>(at(p.target.map, pixels[octet], channel_of(group)));
      }
      const Floats<kLaneChannels> values = widen(held);
#pragma unroll
      for (int j = 0; j < kLaneChannels; ++j)
        sums.tiles[group].sums[octet / 2][j / 2][octet % 2 * 2 + j % 2] = values[j];
    }
  }

  template <bool kPrecise>
  DEVICE void finish(const int (&pixels)[kOctets]) const {
#pragma unroll
    for (int i = 0; i < kOctets * kGroups; ++i) {
      const int octet = i / kGroups, group = i % kGroups;
      if (pixels[octet] < 0 || channel_of(group) >= channels) continue;
      f16* place = at(p.target.map, pixels[octet], channel_of(group));
      if constexpr (kPrecise) {
        store(reinterpret_cast<float*>(p.target.map.data) + (place - p.target.map.data),
              sums.tiles[group].result(octet));
      } else {
        store(place, narrow(sums.tiles[group].result(octet)));
      }
    }
  }

  // It sums the rounded results, as those are what the norm is applied to.
  DEVICE void measure(const int (&pixels)[kOctets]) const {
    auto warp_sums = reinterpret_cast<Floats<2>(*)[kWarps][kWarpSize]>(sums.ring);
    __syncthreads();  // Nobody reads the stages any more.
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      Floats<kLaneChannels> firsts{}, squares{};
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const auto values =
            widen(pixels[octet] < 0 ? Halves<kLaneChannels>{} : narrow(sums.tiles[group].result(octet)));
        accumulate(firsts, values), accumulate(squares, values, values);
      }
      store(&warp_sums[group][warp_index()][lane_index()],
            Floats<2>{sum_over_pixels(firsts), sum_over_pixels(squares)});
    }
    __syncthreads();
    const int group = warp_index(), channel = channel_of(group) + lane_index() / 4;
    if (group >= kGroups || lane_index() / 4 >= kLaneChannels || channel >= channels) return;
    Floats<2> share{};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) accumulate(share, load<Floats<2>>(&warp_sums[group][warp][lane_index()]));
    store(share_of(p.shares, blockIdx.y * ceil_div(p.span, kPixels) + tile, channel), share);
  }

  DEVICE void run() {
    const Taps<kKind, kPixels> input(gemm, first_pixel);
    const auto copy = [&](int index, u8* stage) {
      copy_weights(index, stage + Sums::kLeftBytes);
      input.copy_tile(gemm, index, stage);
    };
    wait_for_inputs();
    sums.fill(copy);
    int pixels[kOctets];
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) pixels[octet] = target_pixel(octet);
    start(pixels);
    sums.multiply(copy, p.span - tile * kPixels);
    p.precise ? finish<true>(pixels) : finish<false>(pixels);
    if (p.shares.data) measure(pixels);
  }
};

#define DEFINE_KERNEL(name, kind, channels, resident)                                                           \
  extern "C" __global__ __launch_bounds__(PRODUCT_THREADS,                                                      \
                                          resident) void name##channels(const __grid_constant__ ConvParams p) { \
    Conv<kind, channels>{p}.run();                                                                              \
  }
#define DEFINE_PLAIN(channels, resident) DEFINE_KERNEL(conv_, kPlain, channels, resident)
#define DEFINE_IMAGE(channels, resident) DEFINE_KERNEL(conv_image_, kImage, channels, resident)
#define DEFINE_SHALLOW(channels, resident) DEFINE_KERNEL(conv_shallow_, kShallow, channels, resident)
FOR_EACH_CONV_TILES(DEFINE_PLAIN)
FOR_EACH_IMAGE_TILES(DEFINE_IMAGE)
FOR_EACH_SHALLOW_TILES(DEFINE_SHALLOW)
