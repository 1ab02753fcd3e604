// Wavelet convolution: Haar transform, a 5x5 filter on each band, inverse transform, plus the 5x5 base filter.
//
// Data     NHWC, f16, with f32 sums. Overwrites the output. An odd side is padded with zeros, as is the border.
// Work     A block takes a tile of 16 channels. It keeps each 2x2 block of pixels twice in shared memory, as pixels and
//          as bands, 8 bytes a channel. A thread then owns one channel of a patch of 2 x 4 such blocks, and spends each
//          value that it reads on every sum that needs it.
// Grid     Tiles, then channels, then images.
// Bound by arithmetic: 50 multiply-adds for every 4 bytes moved.

#include "wavelet/haar.cuh"

constexpr int kSize = 5;
constexpr int kDown = WAVELET_PATCH_HEIGHT, kAcross = WAVELET_PATCH_WIDTH;
static_assert(WAVELET_HALO == kSize / 2);

// Transforms the region whose first 2x2 block is (top, left). A thread takes two channels of a block.
DEVICE void load_region(const WaveletParams& p, int top, int left, int width, int blocks, Halves<4>* pixels,
                        Halves<4>* bands) {
  constexpr int kPairs = WAVELET_CHANNELS / 2;
  const int pair = threadIdx.x % kPairs, channel = blockIdx.y * WAVELET_CHANNELS + 2 * pair;
#pragma unroll 4
  for (int block = threadIdx.x / kPairs; block < blocks; block += blockDim.x / kPairs) {
    const int row = block / p.by_region_width, column = block - row * width;
    Floats<4> own[2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int y = 2 * (top + row) + i / 2, x = 2 * (left + column) + i % 2;
      const bool inside = in_range(y, p.height) && in_range(x, p.width) && channel < p.channels;
      const auto values =
          inside ? load_widened<2>(at(p.input, (blockIdx.z * p.height + y) * p.width + x, channel)) : Floats<2>{};
      own[0][i] = values[0], own[1][i] = values[1];
    }
    const Floats<4> sums[] = {haar(own[0]), haar(own[1])};
    Floats<8> both_pixels, both_bands;
#pragma unroll
    for (int i = 0; i < 8; ++i) both_pixels[i] = own[i / 4][i % 4], both_bands[i] = 0.5f * sums[i / 4][i % 4];
    store(reinterpret_cast<uint4*>(pixels) + block * kPairs + pair, narrow(both_pixels));
    store(reinterpret_cast<uint4*>(bands) + block * kPairs + pair, narrow(both_bands));
  }
}

// Both filters take the region's block at the corner of their halo, and the distance between its rows.
DEVICE void filter_bands(const WaveletParams& p, int channel, const Halves<4>* bands, int row_step,
                         Floats<4> (&sums)[kDown][kAcross]) {
  Floats<4> taps[kSize][kSize];
#pragma unroll
  for (int y = 0; y < kDown + kSize - 1; ++y) {
#pragma unroll
    for (int x = 0; x < kSize; ++x) {
      if (y < kSize) taps[y][x] = load<Floats<4>>(p.bands + 4 * ((y * kSize + x) * p.channels + channel));
    }
#pragma unroll
    for (int x = 0; x < kAcross + kSize - 1; ++x) {
      const auto values = load_widened<4>(bands + y * row_step + x * WAVELET_CHANNELS);
#pragma unroll
      for (int i = 0; i < kDown * kAcross; ++i) {
        const int tap_y = y - i / kAcross, tap_x = x - i % kAcross;
        if (in_range(tap_y, kSize) && in_range(tap_x, kSize))
          accumulate(sums[i / kAcross][i % kAcross], values, taps[tap_y][tap_x]);
      }
    }
  }
}

// One row of the patch. The base filter reaches one block beyond it, where the bands' reach two.
DEVICE void filter_pixels(const float (&taps)[kSize * kSize], const Halves<4>* pixels, int row_step,
                          Floats<4> (&sums)[kAcross]) {
#pragma unroll
  for (int block = 0; block < 3 * (kAcross + 2); ++block) {
    const int row = block / (kAcross + 2), column = block % (kAcross + 2);
    const auto values = load_widened<4>(pixels + (row + 1) * row_step + (column + 1) * WAVELET_CHANNELS);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int tap = 0; tap < kSize * kSize; ++tap) {
        const int y = 2 * row + i / 2 - tap / kSize, x = 2 * column + i % 2 - tap % kSize;
        if (in_range(y, 2) && in_range(x, 2 * kAcross)) sums[x / 2][2 * y + x % 2] += values[i] * taps[tap];
      }
    }
  }
}

extern "C" __global__ __launch_bounds__(WAVELET_MAX_THREADS,
                                        2) void wavelet_conv(const __grid_constant__ WaveletParams p) {
  // In 2x2 blocks.
  const int tile_top = blockIdx.x / p.tiles_across * p.patches_down * kDown;
  const int tile_left = blockIdx.x % p.tiles_across * p.patches_across * kAcross;
  const int width = p.patches_across * kAcross + 2 * WAVELET_HALO;
  const int blocks = (p.patches_down * kDown + 2 * WAVELET_HALO) * width;
  auto* pixels = reinterpret_cast<Halves<4>*>(shared_bytes);
  auto* bands = pixels + blocks * WAVELET_CHANNELS;
  wait_for_inputs();
  load_region(p, tile_top - WAVELET_HALO, tile_left - WAVELET_HALO, width, blocks, pixels, bands);
  __syncthreads();

  const u32 patch = threadIdx.x / WAVELET_CHANNELS, own_channel = threadIdx.x % WAVELET_CHANNELS;
  const int row = patch / p.patches_across * kDown, column = patch % p.patches_across * kAcross;
  const int top = 2 * (tile_top + row), left = 2 * (tile_left + column),
            channel = blockIdx.y * WAVELET_CHANNELS + own_channel;
  if (patch >= p.patches_down * p.patches_across || top >= p.height || left >= p.width || channel >= p.channels) return;
  const int corner = (row * width + column) * WAVELET_CHANNELS + own_channel;

  // The inverse transform spreads LL evenly over its four pixels, so it can carry the bias.
  Floats<4> sums[kDown][kAcross];
#pragma unroll
  for (int i = 0; i < kDown * kAcross; ++i) sums[i / kAcross][i % kAcross] = {p.base.bias[channel], 0.0f, 0.0f, 0.0f};
  filter_bands(p, channel, bands + corner, width * WAVELET_CHANNELS, sums);

  float taps[kSize * kSize];
#pragma unroll
  for (int tap = 0; tap < kSize * kSize; ++tap) taps[tap] = p.base.weight[tap * p.channels + channel];
  // Unrolled, the compiler would hold both rows' inputs at once, and spill.
  static_assert(kDown == 2);
#pragma unroll 1
  for (int down = 0; down < kDown; ++down) {
    Floats<4> own[kAcross];
#pragma unroll
    for (int i = 0; i < kAcross; ++i) own[i] = haar(sums[0][i]), sums[0][i] = sums[1][i];
    filter_pixels(taps, pixels + corner + down * width * WAVELET_CHANNELS, width * WAVELET_CHANNELS, own);
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const int y = top + 2 * down + lower;
      f16* line = at(p.output, (blockIdx.z * p.height + y) * p.width + left, channel);
#pragma unroll
      for (int x = 0; x < 2 * kAcross; ++x) {
        if (y < p.height && left + x < p.width) line[x * p.output.pitch] = own[x / 2][2 * lower + x % 2];
      }
    }
  }
}
