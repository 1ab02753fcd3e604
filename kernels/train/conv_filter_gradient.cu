// The gradient of a dense filter: the input's taps, turned, times the output's gradient, with the pixels as the depth.
//
// Data     NHWC channel views, f16, with f32 sums. Overwrites the parts, which `add_parts` then adds in a fixed order.
// Work     A block owns kSlabs slabs of the filter's rows by kChannels outputs, over one part of the pixels. Both
//          factors lie in shared memory as they do in the maps, and are turned as they are read.
// Grid     Tiles of the filter, which share pixels and so meet in L2. Then parts. Then images, if each has a filter of
//          its own.
// Bound by memory on 1x1 filters, and by L2 traffic on 3x3 ones.

#include "train/product.cuh"

template <Kind kKind, int kSlabs, int kChannels>
struct FilterGradient {
  using Sums = Product<kKind, kSlabs, kChannels, true>;
  using Tile = typename Sums::Tile;

  const FilterGradientParams& p;
  const u32 channel_blocks = ceil_div(p.gemm.channels, kChannels);
  const int first_slab = blockIdx.x / channel_blocks * kSlabs, first_channel = blockIdx.x % channel_blocks * kChannels;
  const int first_pixel = blockIdx.z * p.span + blockIdx.y * p.part_pixels;
  const int pixels = min(p.part_pixels, p.span - int(blockIdx.y) * p.part_pixels);
  Sums sums{ceil_div(pixels, 16)};

  // Zeros stand for the pixels of other parts. Where a row has under eight chunks, eight neighbouring lanes take rows
  // that the swizzle puts in different banks.
  DEVICE void copy_gradient(int index, u8* target) const {
    constexpr int kChunks = kChannels < GEMM_DEPTH ? Sums::kColumns / kChunk : kTileChunks,
                  kTogether = kTileChunks / kChunks;
    constexpr int kRowStride = PRODUCT_THREADS / kChunks;
    const u32 line = threadIdx.x / kChunks, chunk = threadIdx.x % kChunks;
    const int row = line / 8 * 8 + line % kTogether * kChunks + line % 8 / kTogether;
    const int pixel = index * SLAB_ROWS + row, channel = first_channel + chunk * kChunk;
#pragma unroll
    for (int across = 0; across < kChannels; across += GEMM_DEPTH) {
#pragma unroll
      for (int down = 0; down < SLAB_ROWS; down += kRowStride) {
        copy_async(target + (across + down) * kTileRowBytes + swizzled_offset(row, chunk),
                   at(p.output_gradient, first_pixel + pixel + down, channel + across),
                   pixel + down < pixels && channel + across < p.gemm.channels);
      }
    }
  }

  DEVICE void finish() const {
    float* part = p.parts + int64_t(blockIdx.y * gridDim.z + blockIdx.z) * p.rows * p.gemm.channels;
#pragma unroll
    for (int octet = 0; octet < 2 * kSlabs; ++octet) {
      const int place = first_slab * SLAB_ROWS + Sums::row_of(octet);
      const int row = kKind == kImage ? image_filter_row(place) : place;
#pragma unroll
      for (int across = 0; across < kChannels; across += 8) {
        const int channel = first_channel + across + lane_index() % 4 * 2;
        const float (&four)[4] = sums.tiles[across / Tile::kChannels].sums[octet / 2][across % Tile::kChannels / 8];
        if (row >= p.rows || channel >= p.gemm.channels) continue;
        store(part + row * p.gemm.channels + channel, float2{four[octet % 2 * 2], four[octet % 2 * 2 + 1]});
      }
    }
  }

  DEVICE void run() {
    const auto copy = [&](int index, u8* stage) {
      const Taps<kKind, SLAB_ROWS> input(p.gemm, first_pixel + index * SLAB_ROWS);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) input.copy_tile(p.gemm, first_slab + slab, stage + slab * kSlabBytes);
      copy_gradient(index, stage + Sums::kLeftBytes);
    };
    wait_for_inputs();
    sums.fill(copy);
#pragma unroll
    for (int group = 0; group < Sums::kGroups; ++group) sums.tiles[group].start_from({});
    sums.multiply(copy, 16 * p.gemm.steps - first_slab * SLAB_ROWS);
    finish();
  }
};

#define DEFINE_KERNEL(name, kind, rows, channels, resident)                                                     \
  extern "C" __global__ __launch_bounds__(                                                                      \
      PRODUCT_THREADS, resident) void name##rows##x##channels(const __grid_constant__ FilterGradientParams p) { \
    FilterGradient<kind, rows / SLAB_ROWS, channels>{p}.run();                                                  \
  }
#define DEFINE_PLAIN(channels, resident)                               \
  DEFINE_KERNEL(conv_filter_gradient_, kPlain, 64, channels, resident) \
  DEFINE_KERNEL(conv_filter_gradient_, kPlain, 128, channels, resident)
#define DEFINE_IMAGE(channels, resident) DEFINE_KERNEL(conv_filter_gradient_image_, kImage, 64, channels, resident)
#define DEFINE_SHORT(channels, resident) DEFINE_KERNEL(conv_filter_gradient_short_, kShort, 64, channels, resident)
FOR_EACH_FILTER_GRADIENT_TILES(DEFINE_PLAIN)
FOR_EACH_IMAGE_TILES(DEFINE_IMAGE)
FOR_EACH_SHORT_TILES(DEFINE_SHORT)
