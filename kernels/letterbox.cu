// Letterbox: resizes each frame as OpenCV's INTER_LINEAR does, centres it on grey and scales it.
//
// Data     Bytes in any pixel order, or NV12, to f16 pixels of red, green, blue and zero. The taps come with the frame,
//          from src/frame/letterbox.rs, so frames may change size under a fixed graph and both back ends agree to the
//          byte.
// Work     A thread owns a few rows of one column. Two neighbouring source pixels are at most 8 bytes, which it cuts
//          out of two aligned words. NV12 goes byte by byte, and so does a frame in the caller's own memory, where a
//          word could reach past the allocation.
// Grid     Columns, then rows, then images.
// Needs    An upload that goes on for 8 bytes after its last pixel.
// Bound by memory traffic.

#include "common/vector.cuh"

// Up to 8 bytes from any offset on. Those past `length` are arbitrary.
DEVICE uint2 load_unaligned(const u8* aligned_base, u32 offset, u32 length) {
  const uint2* words = reinterpret_cast<const uint2*>(aligned_base);
  const uint2 low = words[offset / 8], high = words[(offset + length - 1) / 8];
  const bool later = offset & 4;
  const u32 first = later ? low.y : low.x, second = later ? high.x : low.y, third = later ? high.y : high.x;
  return {__funnelshift_r(first, second, 8 * offset), __funnelshift_r(second, third, 8 * offset)};
}

// One source row's red, green and blue, each summed over a column tap.
struct Sums {
  u32 colours[3];
};

DEVICE Sums sum_words(const UploadedFrame& frame, const ResizeTap& column, u32 row, bool wanted) {
  const u32 weights = column.weights[0] | column.weights[1] << 16, pixel_bytes = column.offsets[1] - column.offsets[0];
  const u32 length = column.weights[1] ? 2 * pixel_bytes : pixel_bytes;
  const uint2 pair = wanted ? load_unaligned(frame.pixels, row + column.offsets[0], length) : uint2{};
  Sums sums;
#pragma unroll
  for (int colour = 0; colour < 3; ++colour) {
    const u32 first = frame.colour_offsets[colour];
    sums.colours[colour] = __dp2a_lo(weights, __byte_perm(pair.x, pair.y, first | (first + pixel_bytes) << 4), 0u);
  }
  return sums;
}

// As `yuv_to_rgb` in src/frame/mod.rs.
DEVICE void yuv_to_rgb(int (&values)[3]) {
  const int luma = max(values[0] - 16, 0) * 1220542 + (1 << 19), u = values[1] - 128, v = values[2] - 128;
  const int chroma[] = {1673527 * v, -852492 * v - 409993 * u, 2116026 * u};
#pragma unroll
  for (int colour = 0; colour < 3; ++colour) values[colour] = min(max((luma + chroma[colour]) >> 20, 0), 255);
}

DEVICE Sums sum_bytes(const UploadedFrame& frame, const ResizeTap& column, u32 row, u32 chroma_row, bool wanted) {
  Sums sums{};
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    // Past the right edge the second pixel has no weight, and the first stands in.
    const u32 offset = side && column.weights[1] ? column.offsets[1] : column.offsets[0];
    int values[3];
#pragma unroll
    for (int colour = 0; colour < 3; ++colour) {
      const u8* source = colour && frame.nv12 ? frame.chroma + (chroma_row + (offset & ~1u) + colour - 1)
                                              : frame.pixels + (row + offset + frame.colour_offsets[colour]);
      values[colour] = wanted ? *source : 0;
    }
    if (frame.nv12) yuv_to_rgb(values);
#pragma unroll
    for (int colour = 0; colour < 3; ++colour) sums.colours[colour] += values[colour] * column.weights[side];
  }
  return sums;
}

// No store comes between the loads of kRows rows, which could not pass it.
template <bool kBytewise, int kRows>
DEVICE void resize(const LetterboxParams& p, const UploadedFrame& frame) {
  const int x = blockIdx.x * LETTERBOX_THREADS + threadIdx.x, top = blockIdx.y * LETTERBOX_ROWS;
  const bool in_columns = in_range(x - frame.left, frame.width);
  const auto column = in_columns ? load<ResizeTap>(frame.taps + frame.height + x - frame.left) : ResizeTap{};
  // Each of the first lanes fetches one row's taps for the whole warp.
  const int lane_row = top + lane_index() % LETTERBOX_ROWS - frame.top;
  const bool has_row = in_range(lane_row, frame.height), has_chroma = kBytewise && has_row && frame.nv12;
  const auto lane_tap = has_row ? load<ResizeTap>(frame.taps + lane_row) : ResizeTap{};
  const auto lane_chroma =
      has_chroma ? load<ResizeTap>(frame.taps + frame.height + frame.width + lane_row) : ResizeTap{};

#pragma unroll 1
  for (int first = 0; first < LETTERBOX_ROWS; first += kRows) {
    Halves<4> pixels[kRows];
#pragma unroll
    for (int own = 0; own < kRows; ++own) {
      const int row = first + own;
      const bool inside = in_columns && in_range(top + row - frame.top, frame.height);
      int totals[] = {2, 2, 2};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const u32 offset = __shfl_sync(kAllLanes, lane_tap.offsets[i], row);
        const int weight = __shfl_sync(kAllLanes, lane_tap.weights[i], row);
        const bool wanted = inside && weight;
        const Sums sums =
            kBytewise ? sum_bytes(frame, column, offset, __shfl_sync(kAllLanes, lane_chroma.offsets[i], row), wanted)
                      : sum_words(frame, column, offset, wanted);
#pragma unroll
        for (int colour = 0; colour < 3; ++colour) totals[colour] += weight * int(sums.colours[colour] >> 4) >> 16;
      }
      Floats<4> values{};
#pragma unroll
      for (int colour = 0; colour < 3; ++colour)
        values[colour] = (inside ? totals[colour] >> 2 : frame.padding) * (1.0f / 255.0f);
      pixels[own] = narrow(values);
    }
#pragma unroll
    for (int own = 0; own < kRows; ++own) {
      const int y = top + first + own;
      if (x < p.width && y < p.height) {
        store(p.output + ((int64_t(blockIdx.z) * p.height + y) * p.width + x) * 4, pixels[own]);
      }
    }
  }
}

extern "C" __global__ __launch_bounds__(LETTERBOX_THREADS) void letterbox(const __grid_constant__ LetterboxParams p) {
  wait_for_inputs();
  auto frame = load<UploadedFrame>(p.upload + sizeof(UploadHeader) + blockIdx.z * sizeof(UploadedFrame));
  frame.pixels = as_global(frame.pixels), frame.chroma = as_global(frame.chroma), frame.taps = as_global(frame.taps);
  if (frame.bytewise) {
    resize<true, 2>(p, frame);
  } else {
    resize<false, LETTERBOX_ROWS>(p, frame);
  }
}
