// A few neighbouring channels of one pixel: FP16 in memory, FP32 in arithmetic.
#pragma once

#include "common/ptx.cuh"

template <int kCount>
struct alignas(2 * kCount) Halves {
  __half2 pairs[kCount / 2];
};

template <int kCount>
struct alignas(4 * kCount < 16 ? 4 * kCount : 16) Floats {
  float values[kCount];

  DEVICE float& operator[](int index) { return values[index]; }
  DEVICE float operator[](int index) const { return values[index]; }
};

// The built-in type that moves this many bytes in one instruction. A struct of halves would move a field at a time.
template <int kBytes>
struct Word {
  using Type = uint4;
};
template <>
struct Word<8> {
  using Type = uint2;
};
template <>
struct Word<4> {
  using Type = u32;
};

// An address that comes from memory could be of any kind, and would get slower, generic accesses.
template <class T>
DEVICE T* as_global(T* address) {
  return static_cast<T*>(__cvta_global_to_generic(reinterpret_cast<size_t>(address)));
}

template <class Value>
DEVICE Value load(const void* source) {
  using Unit = typename Word<sizeof(Value)>::Type;
  Unit units[sizeof(Value) / sizeof(Unit)];
#pragma unroll
  for (int i = 0; i < sizeof(Value) / sizeof(Unit); ++i) units[i] = static_cast<const Unit*>(source)[i];
  Value value;
  memcpy(&value, units, sizeof(Value));
  return value;
}

template <class Value>
DEVICE void store(void* target, const Value& value) {
  using Unit = typename Word<sizeof(Value)>::Type;
  Unit units[sizeof(Value) / sizeof(Unit)];
  memcpy(units, &value, sizeof(Value));
#pragma unroll
  for (int i = 0; i < sizeof(Value) / sizeof(Unit); ++i) static_cast<Unit*>(target)[i] = units[i];
}

template <int kCount>
DEVICE Floats<kCount> widen(const Halves<kCount>& x) {
  Floats<kCount> y;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) y[2 * i] = __low2float(x.pairs[i]), y[2 * i + 1] = __high2float(x.pairs[i]);
  return y;
}

template <int kCount>
DEVICE Halves<kCount> narrow(const Floats<kCount>& x) {
  Halves<kCount> y;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) y.pairs[i] = __floats2half2_rn(x[2 * i], x[2 * i + 1]);
  return y;
}

template <int kCount>
DEVICE Floats<kCount> load_widened(const void* source) {
  return widen(load<Halves<kCount>>(source));
}

// sums += x * weights, channel by channel.
template <int kCount>
DEVICE void accumulate(Floats<kCount>& sums, const Floats<kCount>& x, const Floats<kCount>& weights) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] += x[i] * weights[i];
}

template <int kCount>
DEVICE void accumulate(Floats<kCount>& sums, const Floats<kCount>& x, float weight = 1.0f) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] += x[i] * weight;
}

constexpr float kLog2E = 1.4426950409f;

DEVICE float sigmoid(float x) { return __fdividef(1.0f, 1.0f + fast_exp2(-kLog2E * x)); }

// One special-function instruction, where x * sigmoid(x) takes two.
template <int kCount>
DEVICE void apply_silu(Floats<kCount>& x) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) x[i] = 0.5f * x[i] * fast_tanh(0.5f * x[i]) + 0.5f * x[i];
}

// Sums over the lanes that differ only in the bits from kLowest up to, but not including, kLimit. All get the sum.
template <int kLowest = 1, int kLimit = kWarpSize>
DEVICE float sum_lanes(float x) {
#pragma unroll
  for (int bit = kLowest; bit < kLimit; bit *= 2) x += __shfl_xor_sync(kAllLanes, x, bit);
  return x;
}
