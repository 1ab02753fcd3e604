// Draws a batch's augmented inputs: pieces of photos, sampled bilinearly, then a change of hue, saturation and value.
//
// Data     Photos are 4 bytes a pixel, in the card's cache or in the step's upload. Overwrites the f16 input with red,
//          green and blue over 255, and zeros.
// Work     A thread draws a few rows of one column, so a warp reads along a photo's row and writes along the input's.
// Grid     Runs of columns of a few rows, then images.
// Bound by arithmetic, half of it the colours'.

#include "train/common.cuh"
// After the types that it uses.
#include "params/collage.cuh"

// Red, green, blue and zero.
using Colour = Floats<4>;

// The two photo pixels around an input pixel along an axis, and the share of the second.
struct Tap {
  int first, second;
  float share;

  DEVICE Tap(const StagedPiece& piece, int axis, int index) {
    const int last = piece.sides[axis] - 1;
    const float position = fminf(fmaxf(fmaf(piece.step[axis], index, piece.origin[axis]), 0.0f), last);
    first = position, second = min(first + 1, last), share = position - first;
  }

  DEVICE float blend(float at_first, float at_second) const { return at_first + (at_second - at_first) * share; }
};

DEVICE Colour sample(const CollageParams& p, const StagedPiece& piece, int x, int y) {
  const u64 address = piece.pixels + (piece.uploaded ? reinterpret_cast<u64>(p.upload) : 0);
  const u32* photo = as_global(reinterpret_cast<const u32*>(address));
  const Tap across(piece, 0, x), down(piece, 1, y);
  const u32 *upper = photo + int64_t(down.first) * piece.sides[0],
            *lower = photo + int64_t(down.second) * piece.sides[0];
  const u32 corners[] = {upper[across.first], upper[across.second], lower[across.first], lower[across.second]};
  Colour colour{};
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const auto byte = [&](int corner) { return float(corners[corner] >> 8 * i & 255); };
    colour[i] = down.blend(across.blend(byte(0), byte(1)), across.blend(byte(2), byte(3))) * (1.0f / 255.0f);
  }
  return colour;
}

// Hues are in sixths of the circle.
DEVICE Colour tint(const StagedCollage& collage, const Colour& colour) {
  constexpr float kTiny = 1e-20f;
  const auto wrap = [](float sixths) { return sixths >= 6.0f ? sixths - 6.0f : sixths; };
  const float red = colour[0], green = colour[1], blue = colour[2];
  const float brightest = fmaxf(red, fmaxf(green, blue)), chroma = brightest - fminf(red, fminf(green, blue));
  const float primary = brightest == red ? 6.0f : brightest == green ? 2.0f : 4.0f;
  const float lean = brightest == red ? green - blue : brightest == green ? blue - red : red - green;
  const float hue = wrap(wrap(primary + __fdividef(lean, fmaxf(chroma, kTiny))) + collage.sixths);
  const float value = fminf(brightest * collage.value, 1.0f);
  const float depth = value * fminf(__fdividef(chroma, fmaxf(brightest, kTiny)) * collage.saturation, 1.0f);
  const auto channel = [&](float offset) {
    const float place = wrap(hue + offset);
    return value - depth * __saturatef(fminf(place, 4.0f - place));
  };
  return {channel(5.0f), channel(3.0f), channel(1.0f)};
}

extern "C" __global__ __launch_bounds__(COLLAGE_THREADS) void collage(const __grid_constant__ CollageParams p) {
  const u32 item = blockIdx.x * COLLAGE_THREADS + threadIdx.x;
  const int x = item % p.width, top = item / p.width * COLLAGE_ROWS;
  wait_for_inputs();
  const u8* collages = p.upload + reinterpret_cast<const StepHeader*>(p.upload)->collages;
  const StagedCollage& collage = reinterpret_cast<const StagedCollage*>(collages)[blockIdx.y];

  // A thread's rows seldom cross from one piece to another, so it keeps the last.
  StagedPiece piece{};
  const auto covers = [&](int y) {
    return in_range(x - piece.firsts[0], piece.counts[0]) && in_range(y - piece.firsts[1], piece.counts[1]);
  };
#pragma unroll 1
  for (int y = top; y < min(top + COLLAGE_ROWS, p.height); ++y) {
#pragma unroll 1
    for (int index = 0; index < COLLAGE_PIECES && !covers(y); ++index)
      piece = load<StagedPiece>(collage.pieces + index);
    Colour colour = covers(y) ? sample(p, piece, x, y) : Colour{p.grey, p.grey, p.grey};
    if (collage.tinted) colour = tint(collage, colour);
    f16* pixel = at(p.output, (blockIdx.y * p.height + y) * p.width + x, 0);
    store(pixel, narrow(colour));
    if (p.channels > 4) store(pixel + 4, Halves<4>{});
  }
}
