// Steps that touch each value of a map once: sums of gated maps, sums over windows, and halving or doubling a map.
//
// Data     NHWC, f16, with f32 gates and arithmetic. Each overwrites its result or adds to it. Sums are repeatable.
// Work     A thread owns 8 channels of a pixel, or of a 2x2 block. A team shares 8 channels of a window, and a large
//          window is cut into parts along the grid's second axis, which arrays.cu then adds up.
// Bound by memory traffic.

#include "train/sector.cuh"
#include "train/spot.cuh"
#include "wavelet/haar.cuh"

using Values = Floats<kChunk>;

DEVICE void multiply(Values& x, const Values& factors) {
#pragma unroll
  for (int i = 0; i < kChunk; ++i) x[i] *= factors[i];
}

// Zero in the remainder that no window covers, and below the map. The whole warp must call it.
DEVICE Values cell_at(const CellArray& cells, const MapSides& sides, int image, int y, int x, int channel) {
  const int row = y / cells.by_window_height, column = x / cells.by_window_width;
  const bool exists = row < cells.down && column < cells.across;
  const int64_t cell = (image * cells.down + row) * cells.across + column;
  return load_sector<Values>(exists ? cells.values + cell * (sides.chunks * kChunk) + channel : nullptr);
}

extern "C" __global__ __launch_bounds__(SPOT_BLOCK) void combine(const __grid_constant__ CombineParams p) {
  const Spot spot(p.sides);
  wait_for_inputs();
  Values sums{};
#pragma unroll
  for (int index = 0; index < COMBINE_TERMS; ++index) {
    if (index == p.count) break;
    const CombineTerm& term = p.terms[index];
    Values own = term.map.data && spot.exists ? load_widened<kChunk>(at(term.map, spot.pixel, spot.channel))
                                              : repeated<kChunk>(1.0f);
#pragma unroll
    for (const CellArray& gate : term.gates) {
      if (gate.values) multiply(own, cell_at(gate, p.sides, spot.image, spot.y, spot.x, spot.channel));
    }
    accumulate(sums, own, term.scale);
  }
  if (spot.exists) deliver(p.target, spot.pixel, spot.channel, sums);
}

// The loop has no branch, so that its loads can be in flight together. With a gate a warp must stay together, so
// members that have run out of pixels take the last again, times zero.
template <bool kFactor, bool kGate>
DEVICE Values sum_window(const WindowSumParams& p, u32 result) {
  const u32 cell = result / p.sides.chunks, row = cell / p.across, image = row / p.down;
  const int channel = result % p.sides.chunks * kChunk;
  const int top = row % p.down * p.window_height, left = cell % p.across * p.window_width;
  const u32 first = blockIdx.y * p.part_pixels, end = min(first + p.part_pixels, p.window_height * p.window_width);
  const u32 member = place_in_team(p.team);
  Values sums{};
#pragma unroll 4
  for (u32 turn = first; turn + (kGate ? 0 : member) < end; turn += team_size(p.team)) {
    const u32 place = kGate ? min(turn + member, end - 1) : turn + member;
    const int y = top + place / p.window_width, x = left + place % p.window_width;
    const int pixel = (image * p.sides.height + y) * p.sides.width + x;
    Values own = load_widened<kChunk>(at(p.input, pixel, channel));
    if (kFactor) multiply(own, load_widened<kChunk>(at(p.factor, pixel, channel)));
    if (kGate) multiply(own, cell_at(p.gate, p.sides, image, turn + member < end ? y : p.sides.height, x, channel));
    accumulate(sums, own);
  }
  return sums;
}

extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void window_sum(const __grid_constant__ WindowSumParams p) {
  const u32 result = min(team_index(p.team), p.results - 1);
  const bool exists = result == team_index(p.team), writes = exists && place_in_team(p.team) == 0;
  wait_for_inputs();
  Values sums{};
  if (p.gate.values) {
    sums = p.factor.data ? sum_window<true, true>(p, result) : sum_window<false, true>(p, result);
  } else if (exists) {
    sums = p.factor.data ? sum_window<true, false>(p, result) : sum_window<false, false>(p, result);
  }
  sums = sum_team(p.team, sums);
  float* place = p.output + (int64_t(blockIdx.y) * p.results + result) * kChunk;
  Values total = p.add ? load_sector<Values>(writes ? place : nullptr) : Values{};
  accumulate(total, sums, p.scale);
  if (writes) store(place, total);
}

// The pixel at one of the four corners of a coarse pixel's block, or -1 past an odd side.
DEVICE int fine_pixel(const ResizeParams& p, const Spot& coarse, int corner) {
  const int y = 2 * coarse.y + corner / 2, x = 2 * coarse.x + corner % 2;
  return y < p.fine_height && x < p.fine_width ? (coarse.image * p.fine_height + y) * p.fine_width + x : -1;
}

DEVICE int band_channel(const ResizeParams& p, const Spot& coarse, int band) {
  return band * p.coarse.chunks * kChunk + coarse.channel;
}

DEVICE void apply_halved_haar(Values (&block)[4]) {
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    const Floats<4> turned = haar({block[0][i], block[1][i], block[2][i], block[3][i]});
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) block[corner][i] = 0.5f * turned[corner];
  }
}

extern "C" __global__ __launch_bounds__(SPOT_BLOCK) void shrink(const __grid_constant__ ResizeParams p) {
  const Spot spot(p.coarse);
  wait_for_inputs();
  if (!spot.exists) return;

  Values block[4];
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const int pixel = fine_pixel(p, spot, corner);
    block[corner] = widen(pixel < 0 ? Halves<kChunk>{} : load<Halves<kChunk>>(at(p.input, pixel, spot.channel)));
  }
  if (p.haar) {
    apply_halved_haar(block);
#pragma unroll
    for (int band = 0; band < 4; ++band) deliver(p.target, spot.pixel, band_channel(p, spot, band), block[band]);
  } else {
#pragma unroll
    for (int corner = 1; corner < 4; ++corner) accumulate(block[0], block[corner]);
    deliver(p.target, spot.pixel, spot.channel, block[0]);
  }
}

extern "C" __global__ __launch_bounds__(SPOT_BLOCK) void grow(const __grid_constant__ ResizeParams p) {
  const Spot spot(p.coarse);
  wait_for_inputs();
  if (!spot.exists) return;

  const auto band = [&](int index) {
    return load_widened<kChunk>(at(p.input, spot.pixel, band_channel(p, spot, index)));
  };
  const Values first = band(0);
  Values block[4] = {first, first, first, first};
  if (p.haar) {
#pragma unroll
    for (int index = 1; index < 4; ++index) block[index] = band(index);
    apply_halved_haar(block);
  }
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const int pixel = fine_pixel(p, spot, corner);
    if (pixel >= 0) deliver(p.target, pixel, spot.channel, block[corner]);
  }
}
