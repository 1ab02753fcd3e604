// Batch norm with SiLU and a residual, its statistics, and its gradient. The gradient works the norm's output out
// again, so only the norm's input is kept.
//
// Data     NHWC channel views, f16, with f32 arithmetic. Sums over the batch come in a fixed order: a pass over the map
//          leaves each block's share, and a small launch adds those up.
// Work     A thread keeps to 8 channels, and the blocks move through the pixels together. Passes that write go
//          backwards: they start on what the launch before left in L2, and end on what the next one starts with.
// Grid     Channels, then strips of pixels.
// Bound by memory traffic.

#include "train/sums.cuh"

#include "params/norm.cuh"

using Chunk = Floats<kChunk>;

// The norm is `x * scale + shift`. Its gradient adds `x * factor + constant` for the batch's statistics.
struct Coefficients {
  Chunk scale, shift, factor, constant;
};

DEVICE float inverse_deviation(const NormArrays& norm, int channel) {
  return rsqrtf(norm.variance[channel] + norm.epsilon);
}

// Each thread works out one channel's for the block. With kCentres, `x + constant` is instead the centred input.
template <bool kCentres = false>
DEVICE Coefficients coefficients_of(const NormParams& p, const Place& place) {
  static_assert(COLUMN_THREADS == kChunk * kWarpSize);
  __shared__ float4 table[kChunk][kWarpSize + 1];
  const int channel = blockIdx.x * place.columns * kChunk + threadIdx.x;
  float4 own{1.0f, 0.0f, 0.0f, 0.0f};
  if (p.norm.mean && threadIdx.x < place.columns * kChunk && channel < p.columns.groups * kChunk) {
    const float mean = p.norm.mean[channel], scale = p.norm.weight[channel] * inverse_deviation(p.norm, channel);
    const float2 correction = !kCentres && p.corrections ? load<float2>(p.corrections + 2 * channel) : float2{};
    own = {scale, p.norm.bias[channel] - mean * scale, correction.y, kCentres ? -mean : correction.x};
  }
  table[threadIdx.x % kChunk][threadIdx.x / kChunk] = own;
  __syncthreads();
  Coefficients all;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    const float4 one = load<float4>(&table[i][place.column]);
    all.scale[i] = one.x, all.shift[i] = one.y, all.factor[i] = one.z, all.constant[i] = one.w;
  }
  return all;
}

// Calls `use` with each of this thread's pixels, its input and its other map.
template <bool kBackwards, class Use>
DEVICE void for_each_pixel(const NormParams& p, const Place& place, const Use& use) {
  if (!place.exists) return;
  const int strip_pixels = NORM_PIXELS * place.rows, strips = ceil_div(p.pixels, strip_pixels);
#pragma unroll 1
  for (int strip = blockIdx.y; strip < strips; strip += gridDim.y) {
    const int first = (kBackwards ? strips - 1 - strip : strip) * strip_pixels + place.row;
    Halves<kChunk> inputs[NORM_PIXELS] = {}, others[NORM_PIXELS] = {};
#pragma unroll
    for (int i = 0; i < NORM_PIXELS; ++i) {
      const int pixel = first + i * place.rows;
      if (pixel < p.pixels) inputs[i] = load<Halves<kChunk>>(at(p.input, pixel, place.group * kChunk));
      if (pixel < p.pixels && p.other.data) others[i] = load<Halves<kChunk>>(at(p.other, pixel, place.group * kChunk));
    }
#pragma unroll
    for (int i = 0; i < NORM_PIXELS; ++i) {
      if (first + i * place.rows < p.pixels) use(first + i * place.rows, widen(inputs[i]), widen(others[i]));
    }
  }
}

DEVICE Chunk normed(const Coefficients& coefficients, const Chunk& input) {
  Chunk result = coefficients.shift;
  accumulate(result, input, coefficients.scale);
  return result;
}

// The gradient by the norm's output.
DEVICE Chunk before_silu(const NormParams& p, const Coefficients& coefficients, const Chunk& input, Chunk gradient) {
  if (!p.silu) return gradient;
  const Chunk x = normed(coefficients, input);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    const float gate = sigmoid(x[i]);
    gradient[i] *= (x[i] - x[i] * gate) * gate + gate;
  }
  return gradient;
}

DEVICE void leave_shares(const NormParams& p, const Place& place, Chunk firsts, Chunk seconds) {
  firsts = sum_down(place, firsts), seconds = sum_down(place, seconds);
  if (!place.exists || place.row > 0) return;
#pragma unroll
  for (int i = 0; i < kChunk; i += 2) {
    store(share_of(p.shares, blockIdx.y, place.group * kChunk + i),
          float4{firsts[i], seconds[i], firsts[i + 1], seconds[i + 1]});
  }
}

// Calls `use` with a channel and its two sums, in one thread for each of the block's SHARE_CHANNELS.
template <class Use>
DEVICE void with_totals(const Shares& shares, const Use& use) {
  static_assert(SHARE_CHANNELS == 1 << 2);
  const Place place{{2}};
  wait_for_inputs();
  Floats<2> sums{};
#pragma unroll 16
  for (int block = place.row; block < shares.blocks; block += place.rows) {
    accumulate(sums, load<Floats<2>>(share_of(shares, block, place.group)));
  }
  sums = sum_down(place, sums);
  if (place.row == 0) use(place.group, sums[0], sums[1]);
}

#define PASS(name)                                        \
  extern "C" __global__ __launch_bounds__(COLUMN_THREADS, \
                                          NORM_RESIDENT_BLOCKS) void name(const __grid_constant__ NormParams p)

// For a map that no dense convolution has just written.
PASS(moments_shares) {
  const Place place{p.columns};
  wait_for_inputs();
  Chunk sums{}, squares{};
  for_each_pixel<false>(p, place, [&](int, const Chunk& input, const Chunk&) {
    accumulate(sums, input), accumulate(squares, input, input);
  });
  leave_shares(p, place, sums, squares);
}

extern "C" __global__ __launch_bounds__(COLUMN_THREADS) void moments(const __grid_constant__ MomentsParams p) {
  with_totals(p.shares, [&](int channel, float sum, float squares) {
    const float mean = sum / p.pixels, variance = fabsf(squares / p.pixels - mean * mean);
    p.mean[channel] = mean, p.variance[channel] = variance;
    // A mean that is not finite makes the variance so too.
    if (!isfinite(variance)) return;
    const float unbiased = variance * p.pixels / fmaxf(p.pixels - 1.0f, 1.0f);
    p.running_mean[channel] += p.momentum * (mean - p.running_mean[channel]);
    p.running_variance[channel] += p.momentum * (unbiased - p.running_variance[channel]);
  });
}

PASS(normalise) {
  const Place place{p.columns};
  wait_for_inputs();
  const Coefficients coefficients = coefficients_of(p, place);
  for_each_pixel<true>(p, place, [&](int pixel, const Chunk& input, const Chunk& residual) {
    Chunk result = normed(coefficients, input);
    if (p.silu) apply_silu(result);
    accumulate(result, residual);
    store(at(p.target.map, pixel, place.group * kChunk), narrow(result));
  });
}

// The sums of the gradient by the norm's output, and of that times the centred input.
PASS(norm_gradient_shares) {
  const Place place{p.columns};
  wait_for_inputs();
  const Coefficients coefficients = coefficients_of<true>(p, place);
  Chunk sums{}, products{};
  for_each_pixel<false>(p, place, [&](int, Chunk input, const Chunk& flowing) {
    const Chunk gradient = before_silu(p, coefficients, input, flowing);
    accumulate(input, coefficients.constant);
    accumulate(sums, gradient), accumulate(products, gradient, input);
  });
  leave_shares(p, place, sums, products);
}

// Adds to the gradients of the weight and the bias, and overwrites the corrections.
extern "C" __global__ __launch_bounds__(COLUMN_THREADS) void norm_gradient_totals(
    const __grid_constant__ NormTotalsParams p) {
  with_totals(p.shares, [&](int channel, float sum, float products) {
    const float inverse = inverse_deviation(p.norm, channel), share = -p.norm.weight[channel] * inverse / p.pixels;
    const float factor = share * inverse * inverse * products, constant = share * sum - factor * p.norm.mean[channel];
    if (p.weight_gradient) p.weight_gradient[channel] += products * inverse, p.bias_gradient[channel] += sum;
    if (p.corrections) store(p.corrections + 2 * channel, float2{constant, factor});
  });
}

PASS(norm_gradient) {
  const Place place{p.columns};
  wait_for_inputs();
  const Coefficients coefficients = coefficients_of(p, place);
  for_each_pixel<true>(p, place, [&](int pixel, const Chunk& input, const Chunk& flowing) {
    Chunk result = coefficients.constant;
    accumulate(result, input, coefficients.factor);
    accumulate(result, before_silu(p, coefficients, input, flowing), coefficients.scale);
    deliver(p.target, pixel, place.group * kChunk, result);
  });
}
