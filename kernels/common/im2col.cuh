// Gathers a convolution's input as the rows of a matrix, which never exists whole: pixels down, taps times channels
// across. A tile of it lies in shared memory in 128-byte rows whose 16-byte chunks are swizzled by the row's number.
#pragma once

#include "common/vector.cuh"

constexpr int kTileChunks = GEMM_DEPTH / kChunk;
constexpr int kTileSteps = GEMM_DEPTH / 16;
constexpr int kTileRowBytes = 2 * GEMM_DEPTH;
static_assert(kTileRowBytes == 128, "the swizzle spreads eight chunks over the banks");

DEVICE int swizzled_offset(int row, int chunk) { return row * kTileRowBytes + (chunk ^ row % 8) * 16; }

// A thread copies the same chunk column of every kRowStride-th row, so it needs each row's corner once, and the
// lanes that share those rows work out one each. Only a filter of three rows is padded. Without kCoarse, no channels
// may come from a map of half the size.
template <int kPixels, int kThreads, bool kCoarse>
struct Im2col {
  static constexpr int kRowStride = kThreads / kTileChunks;
  static constexpr int kRows = kPixels / kRowStride;
  static_assert(kRows * kRowStride == kPixels && kRowStride % 8 == 0 && kTileChunks % kRows == 0);

  // The input pixel under the first tap, which may lie outside the map, and the coarse map's pixel.
  int corners[kRows], coarse_pixels[kRows];
  // Bit r is set if tap row r is inside the map, and bit 4 + c if tap column c is.
  u32 inside[kRows];

  DEVICE Im2col(const GemmParams& p, int first_pixel) {
    const u32 pixel = first_pixel + threadIdx.x / kTileChunks + threadIdx.x % kRows * kRowStride;
    const u32 line = pixel / p.width, image = line / p.height;
    const int x = pixel - line * p.width, y = line - image * p.height, pad = p.tap_rows / 3;
    const int top = y * p.stride_y - pad, left = x * p.stride_x - pad;
    const int corner = (image * p.input_height + top) * p.input_width + left;
    u32 taps = 0;
#pragma unroll
    for (int tap = 0; tap < 3; ++tap) {
      taps |= in_range(top + tap, p.input_height) << tap | in_range(left + tap, p.input_width) << (4 + tap);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const auto of_row = [&](auto own) { return __shfl_sync(kAllLanes, own, i, kRows); };
      corners[i] = of_row(corner), inside[i] = of_row(pixel < p.pixels ? taps : 0);
      if constexpr (kCoarse) coarse_pixels[i] = of_row(line / 2 * (p.width / 2) + x / 2);
    }
  }

  // Starts copying the `index`th tile along the depth. Whatever lies outside the map or past the depth is zero.
  DEVICE void copy_tile(const GemmParams& p, int index, u8* tile) const {
    const int column = threadIdx.x % kTileChunks, chunk = index * kTileChunks + column;
    const int tap = chunk / p.by_tap_chunks, tap_chunk = chunk - tap * p.tap_chunks;
    const int tap_row = tap / p.by_tap_columns, tap_column = tap - tap_row * p.tap_columns;
    const u32 needed = tap_row < p.tap_rows ? 1 << tap_row | 16 << tap_column : ~0u;
    const bool coarse = kCoarse && tap_chunk < p.coarse_chunks;
    const Map source = coarse
                           ? Map{at(p.coarse, 0, tap_chunk * kChunk), p.coarse.pitch}
                           : Map{at(p.input, 0, (tap_chunk - (kCoarse ? p.coarse_chunks : 0)) * kChunk), p.input.pitch};
    // Unsigned, or the compiler widens the sum and takes a 64-bit product for each row.
    const u32 shift = tap_row * p.input_width + tap_column;
    u8* target = tile + swizzled_offset(threadIdx.x / kTileChunks, column);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      copy_async(target + i * kRowStride * kTileRowBytes,
                 at(source, coarse ? coarse_pixels[i] : int(corners[i] + shift), 0), (inside[i] & needed) == needed);
    }
  }
};

// The compiler cannot move a load above a store, so callers with registers to spare load several of these first.
DEVICE Halves<kChunk> load_residual(const GemmParams& p, int pixel, int channel) {
  const bool exists = p.residual.data && pixel < p.pixels && channel < p.channels;
  return exists ? load<Halves<kChunk>>(at(p.residual, pixel, channel)) : Halves<kChunk>{};
}

// Bias is already in `values`. Applies SiLU and the residual, and stores 8 channels of one pixel.
DEVICE void finish_gemm_pixel(const GemmParams& p, const Map& output, int pixel, int channel, Floats<kChunk> values,
                              const Halves<kChunk>& residual) {
  if (pixel >= p.pixels || channel >= p.channels) return;
  if (p.silu) apply_silu(values);
  if (p.residual.data) accumulate(values, widen(residual));
  store(at(output, pixel, 0), narrow(values));
}
