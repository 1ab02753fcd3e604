// Adds the parts that several blocks made of a filter's gradient to that gradient.
//
// Data     f32. The order of the sum is fixed.
// Work     A column of threads owns four values, and its rows take the parts in turn.
// Bound by L2 traffic, as the parts have only just been written.

#include "train/sums.cuh"

extern "C" __global__ __launch_bounds__(COLUMN_THREADS) void add_parts(const __grid_constant__ AddPartsParams p) {
  const Place place{p.columns};
  wait_for_inputs();
  Floats<4> sums{};
  if (place.exists) {
    if (place.row == 0) sums = load<Floats<4>>(p.total + 4 * place.group);
#pragma unroll 8
    for (int part = place.row; part < p.count; part += place.rows) {
      accumulate(sums, load<Floats<4>>(p.parts + 4 * (int64_t(part) * p.columns.groups + place.group)));
    }
  }
  sums = sum_down(place, sums);
  if (place.exists && place.row == 0) store(p.total + 4 * place.group, sums);
}
