// Finds an anchor's logits and the batch's truths.
#pragma once

#include "train/common.cuh"
#include "train/score/boxes.cuh"

DEVICE const StepHeader& step_header(const ScoreParams& p) { return *reinterpret_cast<const StepHeader*>(p.upload); }
DEVICE TruthsHeader* truths_header(const ScoreParams& p) {
  return reinterpret_cast<TruthsHeader*>(p.upload + step_header(p).truths);
}
DEVICE StagedTruth* truths(const ScoreParams& p) { return reinterpret_cast<StagedTruth*>(truths_header(p) + 1); }

// Which way a side lies from its anchor.
DEVICE float outward(int side) { return side < 2 ? -1.0f : 1.0f; }

// Anchors are numbered level after level.
struct Anchor {
  const ScoreLevel& level;
  u32 in_level;
  // Counted through the whole batch: its pixel of the level's maps, and its place in the scratch.
  int pixel;
  int64_t slot;

  DEVICE Anchor(const ScoreParams& p, const ScoreLevel& own_level, int image, int number)
      : level(own_level),
        in_level(number - level.first_anchor),
        pixel(image * level.height * level.width + in_level),
        slot(int64_t(image) * p.anchors + number) {}

  DEVICE Anchor(const ScoreParams& p, int image, int number) : Anchor(p, level_of(p, number), image, number) {}

  static DEVICE const ScoreLevel& level_of(const ScoreParams& p, int number) {
    int index = p.level_count - 1;
#pragma unroll 1
    while (number < p.levels[index].first_anchor) --index;
    return p.levels[index];
  }

  // In cells, along the axis on which this side lies.
  DEVICE float centre(int side) const { return (side % 2 ? in_level / level.width : in_level % level.width) + 0.5f; }
  DEVICE const f16* bins(int side) const { return at(level.boxes, pixel, side * BOX_BINS); }
  DEVICE float class_logit(int class_index) const { return __half2float(*at(level.classes, pixel, class_index)); }

  // How far a side of its truth lies, held to the bins.
  DEVICE float wanted_reach(const StagedTruth& truth, int side) const {
    return fminf(fmaxf(outward(side) * (truth.bounds[side] / level.stride - centre(side)), 0.0f), BOX_BINS - 1.01f);
  }
};

// The softmax over one side's bins.
struct Distribution {
  Floats<BOX_BINS> logits;
  float peak, total = 0.0f;
  // The mean bin.
  float reach = 0.0f;

  DEVICE Distribution(const f16* bins) : Distribution(load<Halves<BOX_BINS>>(bins)) {}

  DEVICE Distribution(const Halves<BOX_BINS>& bins) : logits(widen(bins)), peak(logits[0]) {
#pragma unroll
    for (int bin = 1; bin < BOX_BINS; ++bin) peak = fmaxf(peak, logits[bin]);
#pragma unroll
    for (int bin = 0; bin < BOX_BINS; ++bin) total += power(logits[bin]), reach += power(logits[bin]) * bin;
    reach = __fdividef(reach, total);
  }

  DEVICE float power(float logit) const { return fast_exp2((logit - peak) * kLog2E); }

  // The two bins around a reach share it.
  static DEVICE float wanted_share(float wanted_reach, int bin) {
    return fmaxf(1.0f - fabsf(wanted_reach - bin), 0.0f);
  }

  DEVICE float cross_entropy(float wanted_reach) const {
    float entropy = logf(total);
#pragma unroll
    for (int bin = 0; bin < BOX_BINS; ++bin) entropy -= wanted_share(wanted_reach, bin) * (logits[bin] - peak);
    return entropy;
  }
};
