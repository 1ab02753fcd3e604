// The loss of reference/loss.py and its gradient: task-aligned assignment, then box, class and distribution terms.
//
// Data     The head's f16 logits, with f32 arithmetic. Overwrites the gradients, padding included. Sums are repeatable.
//          Scratch is 56 bytes an anchor and a truth takes 32 of the upload, so any number of truths fits.
// Work     Five launches, each of which needs all of the one before. A block takes a truth at a time to claim anchors;
//          the others have a thread for each side, anchor or 8 logits, and count the images on the grid's second axis.
// Bound by memory traffic in the first and the last, and by latency between them, where few anchors have work.

#include "train/score/assign.cuh"
#include "train/sector.cuh"

constexpr int kBoxChunks = 4 * BOX_BINS / kChunk;

DEVICE u32 item_index() { return blockIdx.x * TEAM_BLOCK + threadIdx.x; }

extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void score_decode(const __grid_constant__ ScoreParams p) {
  const int number = item_index() / 4, side = item_index() % 4;
  wait_for_inputs();
  const Anchor anchor(p, blockIdx.y, min(number, p.anchors - 1));
  const Distribution own(load_sector<Halves<BOX_BINS>>(anchor.bins(side)));
  if (number >= p.anchors) return;
  p.bounds[4 * anchor.slot + side] = anchor.centre(side) + outward(side) * own.reach;
  if (side == 0) store(p.claims + anchor.slot, Claims{0, kUnclaimed});
}

extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void score_claim(const __grid_constant__ ScoreParams p) {
  wait_for_inputs();
  const u32 count = truths_header(p)->count;
  for (u32 index = blockIdx.x; index < count; index += gridDim.x) claim_anchors(p, index);
}

extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void score_settle(const __grid_constant__ ScoreParams p) {
  wait_for_inputs();
  if (item_index() >= p.anchors) return;
  const Anchor anchor(p, blockIdx.y, item_index());
  store(p.answers + anchor.slot, settle(p, anchor));
}

// The class term of this thread's share of the block's anchors, as if none had anything to find.
DEVICE float background_loss(const ScoreParams& p) {
  const int first = blockIdx.x * TEAM_BLOCK, items = min(p.anchors - first, TEAM_BLOCK) * p.class_chunks;
  float sum = 0.0f;
  for (u32 item = threadIdx.x; item < items; item += TEAM_BLOCK) {
    const Anchor anchor(p, blockIdx.y, first + item / p.class_chunks);
    const int channel = item % p.class_chunks * kChunk;
    const auto logits = load_widened<kChunk>(at(anchor.level.classes, anchor.pixel, channel));
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (channel + i < p.classes) sum += fmaxf(logits[i], 0.0f) + log1pf(__expf(-fabsf(logits[i])));
    }
  }
  return sum;
}

// The three terms and the weight of an anchor that answers for a truth. It notes the box loss's slopes.
DEVICE Floats<4> answer_terms(const ScoreParams& p, const Anchor& anchor, const Answer& answer) {
  const StagedTruth& truth = truths(p)[answer.truth];
  const Box bounds = load<Box>(p.bounds + 4 * anchor.slot),
            target = scaled(load<Box>(&truth), 1.0f / anchor.level.stride);
  float box_loss = 0.0f, entropy = 0.0f;
#pragma unroll 1
  for (int side = 0; side < 4; ++side) {
    const Dual loss = Pair(bounds, target, side).loss(p.box_loss, p.focus);
    box_loss = loss.value, p.slopes[4 * anchor.slot + side] = loss.slope;
    entropy += 0.25f * Distribution(anchor.bins(side)).cross_entropy(anchor.wanted_reach(truth, side));
  }
  return scaled({box_loss, -anchor.class_logit(truth.class_index), entropy, 1.0f}, wanted_score(answer, truth));
}

extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void score_terms(const __grid_constant__ ScoreParams p) {
  wait_for_inputs();
  Floats<4> sums{};
  if (item_index() < p.anchors) {
    const Anchor anchor(p, blockIdx.y, item_index());
    const Answer answer = load<Answer>(p.answers + anchor.slot);
    if (answer.truth >= 0) sums = answer_terms(p, anchor, answer);
  }
  sums[1] += background_loss(p);
  sums = sum_team(whole_block(), sums);
  if (threadIdx.x == 0) store(p.sums + 4 * (blockIdx.x * gridDim.y + blockIdx.y), sums);
}

DEVICE void write_box_gradient(const ScoreParams& p, const Anchor& anchor, int channel, float scale) {
  const Answer answer = load<Answer>(p.answers + anchor.slot);
  Floats<kChunk> slopes{};
  if (answer.truth >= 0) {
    const StagedTruth& truth = truths(p)[answer.truth];
    const int side = channel / BOX_BINS;
    const Distribution own(anchor.bins(side));
    const float weight = scale * wanted_score(answer, truth), wanted_reach = anchor.wanted_reach(truth, side);
    const float by_reach = p.gains[0] * p.slopes[4 * anchor.slot + side] * outward(side),
                by_entropy = 0.25f * p.gains[2];
    const auto logits = load_widened<kChunk>(at(anchor.level.boxes, anchor.pixel, channel));
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      const int bin = channel % BOX_BINS + i;
      const float share = __fdividef(own.power(logits[i]), own.total);
      slopes[i] =
          weight * (by_reach * share * (bin - own.reach) + by_entropy * (share - own.wanted_share(wanted_reach, bin)));
    }
  }
  store(at(anchor.level.box_gradient, anchor.pixel, channel), narrow(slopes));
}

DEVICE void write_class_gradient(const ScoreParams& p, const Anchor& anchor, int channel, float scale) {
  const Answer answer = load<Answer>(p.answers + anchor.slot);
  auto slopes = load_widened<kChunk>(at(anchor.level.classes, anchor.pixel, channel));
  int wanted_class = -1;
  float wanted = 0.0f;
  if (answer.truth >= 0) {
    const StagedTruth& truth = truths(p)[answer.truth];
    wanted_class = truth.class_index, wanted = wanted_score(answer, truth);
  }
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    const float excess = sigmoid(slopes[i]) - (channel + i == wanted_class ? wanted : 0.0f);
    slopes[i] = channel + i < p.classes ? scale * p.gains[1] * excess : 0.0f;
  }
  store(at(anchor.level.class_gradient, anchor.pixel, channel), narrow(slopes));
}

// A block takes as many anchors as it has threads.
extern "C" __global__ __launch_bounds__(TEAM_BLOCK) void score_gradient(const __grid_constant__ ScoreParams p) {
  wait_for_inputs();
  const float scale = step_header(p).loss_scale * gridDim.y / fmaxf(sum_in_block(p.sums + 3, gridDim.y, 4), 1.0f);
  const int first = blockIdx.x * TEAM_BLOCK, anchors = min(p.anchors - first, TEAM_BLOCK);
  for (u32 item = threadIdx.x; item < anchors * kBoxChunks; item += TEAM_BLOCK)
    write_box_gradient(p, Anchor(p, blockIdx.y, first + item / kBoxChunks), item % kBoxChunks * kChunk, scale);
  for (u32 item = threadIdx.x; item < anchors * p.class_chunks; item += TEAM_BLOCK)
    write_class_gradient(p, Anchor(p, blockIdx.y, first + item / p.class_chunks), item % p.class_chunks * kChunk,
                         scale);
}
