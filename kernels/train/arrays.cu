// The small arrays between the maps: their products and sums, and functions of sets of their values, with gradients.
//
// Data     f32. A contraction overwrites or adds, a function overwrites, and its gradient adds. Sums are repeatable.
// Work     A team of 1 to 256 threads owns one result, four neighbouring results, or one set.
// Bound by latency: the arrays lie in L2.

#include "train/common.cuh"
#include "train/team.cuh"

enum Operand { kLeft, kRight, kAddend, kOutput, kOperands };

template <int kWidth>
DEVICE void contract(const ContractParams& p) {
  using Values = Floats<kWidth>;
  const u32 team = team_index(p.team);
  int starts[kOperands] = {};
  u32 rest = team;
#pragma unroll
  for (const ContractAxis& axis : p.kept) {
    if (rest == 0) break;
    const int index = rest % axis.side;
    rest /= axis.side;
#pragma unroll
    for (int i = 0; i < kOperands; ++i) starts[i] += index * axis.strides[i];
  }
  wait_for_inputs();

  const auto read = [&](const float* array, Operand of, int offset = 0) {
    const float* place = array + (starts[of] + offset);
    return kWidth > 1 && p.kept[0].strides[of] ? load<Values>(place) : repeated<kWidth>(*place);
  };
  const ContractAxis &inner = p.summed[0], &outer = p.summed[1];
  const u32 terms = team < p.teams ? inner.side * outer.side : 0;
  Values sums{};
#pragma unroll 4
  for (u32 term = place_in_team(p.team); term < terms; term += team_size(p.team)) {
    const int slow = term / inner.side, fast = term - slow * inner.side;
    const auto factor = [&](const float* array, Operand of) {
      return read(array, of, slow * outer.strides[of] + fast * inner.strides[of]);
    };
    accumulate(sums, factor(p.left, kLeft), p.right ? factor(p.right, kRight) : repeated<kWidth>(1.0f));
  }
  sums = sum_team(p.team, sums);
  if (team >= p.teams || place_in_team(p.team) != 0) return;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) sums[i] *= p.scale;
  if (p.addend) accumulate(sums, read(p.addend, kAddend));
  if (p.add) accumulate(sums, load<Values>(p.output + starts[kOutput]));
  store(p.output + starts[kOutput], sums);
}

extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void contract_1(const __grid_constant__ ContractParams p) {
  contract<1>(p);
}

extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void contract_4(const __grid_constant__ ContractParams p) {
  contract<CONTRACT_WIDTH>(p);
}

// The values of this thread's team. Past the last set there are none.
struct Set {
  const ApplyParams& p;
  u32 first, count;

  DEVICE Set(const ApplyParams& params) : p(params) {
    const u32 set = team_index(p.team);
    first = (set / p.groups * p.positions * p.groups + set % p.groups) * p.members;
    count = set < p.sets ? p.positions * p.members : 0;
  }

  template <class Visit>
  DEVICE void for_each(Visit visit) const {
#pragma unroll 4
    for (u32 item = place_in_team(p.team); item < count; item += team_size(p.team))
      visit(first + item + item / p.members * (p.groups - 1) * p.members);
  }

  template <class Term>
  DEVICE float sum(Term term) const {
    float own = 0.0f;
    for_each([&](u32 at) { own += term(at); });
    return sum_team(p.team, own);
  }

  template <class Term>
  DEVICE float mean(Term term) const {
    return sum(term) / (p.positions * p.members);
  }

  DEVICE float largest() const {
    Floats<1> own{-INFINITY};
    for_each([&](u32 at) { own[0] = fmaxf(own[0], p.input[at]); });
    return fold_team(p.team, own, [](float a, float b) { return fmaxf(a, b); })[0];
  }

  // The mean, and one over the deviation.
  DEVICE float2 moments() const {
    const float centre = mean([&](u32 at) { return p.input[at]; });
    return {centre, rsqrtf(mean([&](u32 at) { return (p.input[at] - centre) * (p.input[at] - centre); }) + p.epsilon)};
  }

  DEVICE float share_total() const {
    return sum([&](u32 at) { return fmaxf(p.input[at], 0.0f); }) + p.epsilon;
  }
};

extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void apply(const __grid_constant__ ApplyParams p) {
  const Set set(p);
  const auto map = [&](auto function) { set.for_each([&](u32 at) { p.output[at] = function(p.input[at]); }); };
  wait_for_inputs();

  if (p.function == FUNCTION_SIGMOID) {
    map([](float x) { return sigmoid(x); });
  } else if (p.function == FUNCTION_SOFTMAX) {
    const float largest = set.largest(), share = 1.0f / set.sum([&](u32 at) { return __expf(p.input[at] - largest); });
    map([&](float x) { return __expf(x - largest) * share; });
  } else if (p.function == FUNCTION_STANDARDISE) {
    const float2 moments = set.moments();
    map([&](float x) { return (x - moments.x) * moments.y; });
  } else {
    const float total = set.share_total();
    map([&](float x) { return fmaxf(x, 0.0f) / total; });
  }
}

extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void apply_gradient(const __grid_constant__ ApplyParams p) {
  const Set set(p);
  const float *y = p.output, *flowing = p.output_gradient;
  const auto add = [&](auto slope) { set.for_each([&](u32 at) { p.input_gradient[at] += slope(at); }); };
  wait_for_inputs();

  if (p.function == FUNCTION_SIGMOID) return add([&](u32 at) { return flowing[at] * y[at] * (1.0f - y[at]); });
  const float along = set.sum([&](u32 at) { return flowing[at] * y[at]; });
  if (p.function == FUNCTION_SOFTMAX) {
    add([&](u32 at) { return y[at] * (flowing[at] - along); });
  } else if (p.function == FUNCTION_STANDARDISE) {
    const float scale = set.moments().y, mean = set.mean([&](u32 at) { return flowing[at]; });
    const float mean_along = along / (p.positions * p.members);
    add([&](u32 at) { return scale * (flowing[at] - mean - y[at] * mean_along); });
  } else {
    const float total = set.share_total();
    add([&](u32 at) { return p.input[at] > 0.0f ? (flowing[at] - along) / total : 0.0f; });
  }
}
