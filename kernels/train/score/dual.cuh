// A number that carries its derivative, so that a formula is its own gradient rule. Corners follow PyTorch. Where
// nothing reads the slope, it costs what a float does.
#pragma once

#include "common/types.cuh"

struct Dual {
  float value, slope;

  DEVICE Dual(float value = 0.0f, float slope = 0.0f) : value(value), slope(slope) {}
};

DEVICE Dual operator-(Dual a) { return {-a.value, -a.slope}; }
DEVICE Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.slope + b.slope}; }
DEVICE Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.slope - b.slope}; }
DEVICE Dual operator*(Dual a, Dual b) { return {a.value * b.value, a.slope * b.value + a.value * b.slope}; }

DEVICE Dual operator/(Dual a, Dual b) {
  const float quotient = __fdividef(a.value, b.value);
  return {quotient, __fdividef(a.slope - quotient * b.slope, b.value)};
}

DEVICE Dual square(Dual a) { return a * a; }

DEVICE Dual exponential(Dual a) {
  const float power = __expf(a.value);
  return {power, power * a.slope};
}

DEVICE Dual arctangent(Dual a) { return {atanf(a.value), a.slope / (1.0f + a.value * a.value)}; }

// Equal values share the slope.
DEVICE Dual larger(Dual a, Dual b) {
  const float share = a.value == b.value ? 0.5f : float(a.value > b.value);
  return {fmaxf(a.value, b.value), a.slope * share + b.slope * (1.0f - share)};
}

DEVICE Dual smaller(Dual a, Dual b) { return -larger(-a, -b); }
DEVICE Dual magnitude(Dual a) { return larger(a, -a); }
DEVICE Dual at_least_zero(Dual a) { return a.value < 0.0f ? Dual() : a; }
