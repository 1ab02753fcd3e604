// Task-aligned assignment: which anchors answer for which truth, and the score that each should give.
//
// A truth claims the SCORE_CLAIMS anchors inside it that fit best. Of equal fits the earlier anchor wins, and a fit of
// 0 is never claimed. An anchor with several claims goes to the truth that it overlaps most, the first of equals,
// whether or not that one claimed it. The atomics are on integers, and their results do not depend on their order.
#pragma once

#include "train/score/anchors.cuh"
#include "train/team.cuh"

constexpr int kUnclaimed = -1, kContested = -2;
constexpr int kWarps = TEAM_BLOCK / kWarpSize;

// Sorts by a value that is not negative, and then the lower index first. Zero stands for nothing.
using Rank = unsigned long long;
DEVICE Rank rank_of(float value, u32 index) { return value > 0.0f ? Rank(__float_as_uint(value)) << 32 | ~index : 0; }
DEVICE int index_of(Rank rank) { return ~u32(rank); }

struct Match {
  float overlap, fit;

  DEVICE Match(const ScoreParams& p, const Anchor& anchor, const StagedTruth& truth) {
    const float logit = anchor.class_logit(truth.class_index);
    overlap = overlap_of(scaled(load<Box>(p.bounds + 4 * anchor.slot), anchor.level.stride), load<Box>(&truth));
    const float cube = overlap * overlap * overlap;
    fit = sqrtf(sigmoid(logit)) * (cube * cube);
  }
};

// The cells along an axis whose centres lie inside a truth.
struct Span {
  int first, count;

  DEVICE Span(const ScoreParams& p, const StagedTruth& truth, int axis, int cells, float stride) {
    const float low = truth.bounds[axis], high = truth.bounds[axis + 2];
    const float centre = 0.5f * (high + low), reach = 0.5f * fmaxf(high - low, p.smallest_side);
    const auto cell_at = [&](float position) { return int(fminf(fmaxf(position / stride, 0.0f), cells - 1)); };
    const auto holds = [&](int cell) { return fabsf((cell + 0.5f) * stride - centre) < reach; };
    int last = cell_at(centre + reach);
    for (first = cell_at(centre - reach); first <= last && !holds(first);) ++first;
    while (last >= first && !holds(last)) --last;
    count = last + 1 - first;
  }
};

// A warp's best ranks so far are spread over its lanes, in order. Each lane offers one more.
DEVICE void keep_best(Rank& kept, Rank offer) {
  const Rank worst = __shfl_sync(kAllLanes, kept, SCORE_CLAIMS - 1);
  for (u32 better = __ballot_sync(kAllLanes, offer > worst); better != 0; better &= better - 1) {
    const Rank entrant = __shfl_sync(kAllLanes, offer, __ffs(better) - 1), above = __shfl_up_sync(kAllLanes, kept, 1);
    if (entrant > kept) kept = lane_index() > 0 && entrant > above ? above : entrant;
  }
}

// The whole block calls it.
DEVICE void claim_anchors(const ScoreParams& p, int index) {
  const StagedTruth truth = load<StagedTruth>(truths(p) + index);
  Rank kept = 0;
#pragma unroll 1
  for (int number = 0; number < p.level_count; ++number) {
    const ScoreLevel& level = p.levels[number];
    const Span columns(p, truth, 0, level.width, level.stride), rows(p, truth, 1, level.height, level.stride);
    for (u32 cell = threadIdx.x; cell - lane_index() < columns.count * rows.count; cell += TEAM_BLOCK) {
      Rank offer = 0;
      if (cell < columns.count * rows.count) {
        const int y = rows.first + cell / columns.count, x = columns.first + cell % columns.count;
        const int own = level.first_anchor + y * level.width + x;
        const Anchor anchor(p, level, truth.image, own);
        const Match match(p, anchor, truth);
        if (match.overlap > 0.0f)
          atomicMax(reinterpret_cast<Rank*>(&p.claims[anchor.slot].closest), rank_of(match.overlap, index));
        offer = rank_of(match.fit, own);
      }
      keep_best(kept, offer);
    }
  }

  __shared__ Rank finalists[kWarps * SCORE_CLAIMS];
  __syncthreads();  // The last truth's finalists have been read.
  if (lane_index() < SCORE_CLAIMS) finalists[warp_index() * SCORE_CLAIMS + lane_index()] = kept;
  __syncthreads();
  if (lane_index() >= SCORE_CLAIMS || kept == 0) return;
  int place = 0;
#pragma unroll 8
  for (const Rank other : finalists) place += other > kept;
  if (place >= SCORE_CLAIMS) return;
  int* claimant = &p.claims[int64_t(truth.image) * p.anchors + index_of(kept)].claimant;
  const int rival = atomicCAS(claimant, kUnclaimed, index);
  if (rival != kUnclaimed && rival != index) atomicExch(claimant, kContested);
}

// Gives an anchor its truth, and raises that truth's peaks.
DEVICE Answer settle(const ScoreParams& p, const Anchor& anchor) {
  const Claims claims = load<Claims>(p.claims + anchor.slot);
  if (claims.claimant == kUnclaimed) return {kUnclaimed};
  const int index = claims.claimant == kContested ? index_of(claims.closest) : claims.claimant;
  StagedTruth& truth = truths(p)[index];
  const Match match(p, anchor, truth);
  atomicMax(&truth.peak_overlap, __float_as_uint(match.overlap));
  atomicMax(&truth.peak_fit, __float_as_uint(match.fit));
  return {index, match.fit};
}

// Once every anchor is settled.
DEVICE float wanted_score(const Answer& answer, const StagedTruth& truth) {
  return answer.fit * __uint_as_float(truth.peak_overlap) / (__uint_as_float(truth.peak_fit) + 1e-9f);
}
