// Clipping, SGD or AdamW, and the moving average, in one pass over the parameters after one for the gradients' norm.
//
// Data     f32. Empties the gradients, and changes nothing else unless their norm is finite. The norm is repeatable.
// Work     Both launches have the same grid, and a thread moves 16 bytes at a time. Each block of the second adds up
//          the first's sums for itself, and takes one run of the parameters, so that it searches the segments once.
// Bound by memory traffic.

#include "train/team.cuh"
// After the types that it uses.
#include "params/update.cuh"

using Unit = Floats<UPDATE_WIDTH>;
// As in `Update::shrinkage`.
constexpr float kClipEpsilon = 1e-6f;
static_assert(sizeof(UpdateHeader) % sizeof(UpdateSegment) == 0, "the segments are read whole");

extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void gradient_squares(const __grid_constant__ UpdateParams p) {
  wait_for_inputs();
  const float unscale = 1.0f / p.header->loss_scale;
  float sum = 0.0f;
  for (u32 unit = blockIdx.x * TEAM_BLOCK + threadIdx.x; unit < p.units; unit += gridDim.x * TEAM_BLOCK) {
    const Unit gradient = load<Unit>(p.gradients + int64_t(unit) * UPDATE_WIDTH);
#pragma unroll
    for (int i = 0; i < UPDATE_WIDTH; ++i) sum += (gradient[i] * unscale) * (gradient[i] * unscale);
  }
  sum = sum_team(whole_block(), sum);
  if (threadIdx.x == 0) p.squares[blockIdx.x] = sum;
}

DEVICE const UpdateSegment* segment_of(const UpdateSegment* segments, u32 count, u32 unit) {
  for (; count > 1; count -= count / 2) {
    if (segments[count / 2 - 1].end <= unit) segments += count / 2;
  }
  return segments;
}

// `factor` turns a stored gradient into a clipped one.
DEVICE void descend(const UpdateParams& p, const UpdateHeader& h, const UpdateSegment& pace, float factor, int64_t at,
                    Unit& parameter) {
  const Unit gradient = load<Unit>(p.gradients + at);
  Unit first = load<Unit>(p.firsts + at);
  if (h.adam) {
    Unit second = load<Unit>(p.seconds + at);
    const float step = pace.rate / h.corrections[0], unbias = 1.0f / h.corrections[1];
#pragma unroll
    for (int i = 0; i < UPDATE_WIDTH; ++i) {
      const float slope = gradient[i] * factor;
      first[i] = first[i] * h.betas[0] + slope * (1.0f - h.betas[0]);
      second[i] = second[i] * h.betas[1] + slope * slope * (1.0f - h.betas[1]);
      const float spread = sqrtf(second[i] * unbias) + h.adam_epsilon;
      parameter[i] = parameter[i] * (1.0f - pace.rate * pace.decay) - first[i] * step / spread;
    }
    store(p.seconds + at, second);
  } else {
#pragma unroll
    for (int i = 0; i < UPDATE_WIDTH; ++i) {
      const float slope = gradient[i] * factor + parameter[i] * pace.decay;
      first[i] = first[i] * h.betas[0] + slope;
      parameter[i] -= (first[i] * h.betas[0] + slope) * pace.rate;
    }
  }
  store(p.firsts + at, first);
  store(p.parameters + at, parameter);
}

// Left to choose, the compiler spills on sm_80 to fit more blocks.
extern "C" __global__ __launch_bounds__(TEAM_BLOCK, 4) void update(const __grid_constant__ UpdateParams p) {
  wait_for_inputs();
  const UpdateHeader h = *p.header;
  const float norm = sqrtf(sum_in_block(p.squares, gridDim.x));
  if (blockIdx.x == 0 && threadIdx.x == 0) p.header->norm = norm;

  const float factor = fminf(h.clip / (norm + kClipEpsilon), 1.0f) / h.loss_scale;
  const u32 run = ceil_div(p.units, gridDim.x * TEAM_BLOCK) * TEAM_BLOCK, first = blockIdx.x * run;
  const auto* const segments = reinterpret_cast<const UpdateSegment*>(p.header + 1);
  const UpdateSegment* segment = segment_of(segments, h.segments, first);
  auto pace = load<UpdateSegment>(segment);
  for (u32 unit = first + threadIdx.x; unit < min(first + run, p.units); unit += TEAM_BLOCK) {
    const int64_t at = int64_t(unit) * UPDATE_WIDTH;
    if (isfinite(norm)) {
      Unit parameter = load<Unit>(p.parameters + at), average = load<Unit>(p.averages + at);
      while (pace.end <= unit && segment + 1 < segments + h.segments) pace = load<UpdateSegment>(++segment);
      if (pace.learns) descend(p, h, pace, factor, at, parameter);
#pragma unroll
      for (int i = 0; i < UPDATE_WIDTH; ++i) average[i] += (parameter[i] - average[i]) * (1.0f - h.average_decay);
      store(p.averages + at, average);
    }
    store(p.gradients + at, Unit{});
  }
}
