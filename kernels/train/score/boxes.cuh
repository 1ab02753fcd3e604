// How far a box is from its truth, by each measure of reference/loss.py.
#pragma once

#include "common/vector.cuh"
// After the types that it uses.
#include "params/score.cuh"
#include "train/score/dual.cuh"

// Left, top, right and bottom.
using Box = Floats<4>;

constexpr float kEpsilon = 1e-7f;

DEVICE Box scaled(const Box& box, float factor) {
  return {box[0] * factor, box[1] * factor, box[2] * factor, box[3] * factor};
}

template <class Term>
DEVICE Dual both_axes(Term term) {
  return term(0) + term(1);
}

// Two boxes. Slopes are along one side of our own.
struct Pair {
  Dual own[4], truth[4];

  DEVICE Pair(const Box& own_box, const Box& true_box, int moving_side = -1) {
#pragma unroll
    for (int side = 0; side < 4; ++side)
      own[side] = {own_box[side], float(side == moving_side)}, truth[side] = true_box[side];
  }

  DEVICE Dual own_side(int axis) const { return own[axis + 2] - own[axis]; }
  DEVICE Dual true_side(int axis) const { return truth[axis + 2] - truth[axis]; }
  // From the truth's centre to ours.
  DEVICE Dual offset(int axis) const {
    return (own[axis + 2] + own[axis]) * 0.5f - (truth[axis + 2] + truth[axis]) * 0.5f;
  }
  // A side of the smallest box around both.
  DEVICE Dual hull(int axis) const { return larger(own[axis + 2], truth[axis + 2]) - smaller(own[axis], truth[axis]); }

  DEVICE Dual shared(int axis) const {
    return at_least_zero(smaller(own[axis + 2], truth[axis + 2]) - larger(own[axis], truth[axis]));
  }

  DEVICE Dual joint_area() const {
    return own_side(0) * own_side(1) + true_side(0) * true_side(1) - shared(0) * shared(1);
  }
  DEVICE Dual iou() const { return shared(0) * shared(1) / (joint_area() + kEpsilon); }
  DEVICE Dual apart() const { return square(offset(0)) + square(offset(1)); }

  DEVICE Dual giou() const {
    return 1.0f - iou() + (hull(0) * hull(1) - joint_area()) / (hull(0) * hull(1) + kEpsilon);
  }
  DEVICE Dual diou() const { return 1.0f - iou() + apart() / (square(hull(0)) + square(hull(1)) + kEpsilon); }

  DEVICE Dual ciou() const {
    constexpr float kTwoOverPi = 0.6366197724f;
    const auto angle = [](Dual width, Dual height) { return arctangent(width / (height + kEpsilon)); };
    const Dual aspect = square((angle(own_side(0), own_side(1)) - angle(true_side(0), true_side(1))) * kTwoOverPi);
    // No gradient flows through this weight.
    return diou() + aspect * (aspect / (aspect - iou() + 1.0f + kEpsilon)).value;
  }

  DEVICE Dual eiou() const {
    return diou() + both_axes([&](int axis) {
             return square(own_side(axis) - true_side(axis)) / (square(hull(axis)) + kEpsilon);
           });
  }

  DEVICE Dual siou() const {
    // The paper's angle cost is the sine of twice the angle of the line between the centres.
    const Dual angle = magnitude(offset(0) * offset(1)) * 2.0f / (apart() + kEpsilon);
    const auto costs = [&](int axis) {
      const Dual distance = 1.0f - exponential((angle - 2.0f) * square(offset(axis) / (hull(axis) + kEpsilon)));
      const Dual misfit =
          magnitude(own_side(axis) - true_side(axis)) / (larger(own_side(axis), true_side(axis)) + kEpsilon);
      return distance + square(square(1.0f - exponential(-misfit)));
    };
    return 1.0f - iou() + both_axes(costs) * 0.5f;
  }

  // The mean distance between like edges, in sides of the truth.
  DEVICE Dual penalty() const {
    const auto edges = [&](int axis) {
      return (magnitude(own[axis] - truth[axis]) + magnitude(own[axis + 2] - truth[axis + 2])) /
             (true_side(axis) + kEpsilon);
    };
    return both_axes(edges) * 0.25f;
  }

  DEVICE Dual piou() const { return 2.0f - iou() - exponential(-square(penalty())); }

  DEVICE Dual piou2(float focus) const {
    const Dual quality = exponential(-penalty()) * focus;
    return quality * 3.0f * exponential(-square(quality)) * piou();
  }

  DEVICE Dual loss(int kind, float focus) const {
    if (kind == BOX_LOSS_PIOU2) return piou2(focus);
    if (kind == BOX_LOSS_PIOU) return piou();
    if (kind == BOX_LOSS_CIOU) return ciou();
    if (kind == BOX_LOSS_GIOU) return giou();
    if (kind == BOX_LOSS_DIOU) return diou();
    return kind == BOX_LOSS_EIOU ? eiou() : siou();
  }
};

// What assignment ranks by, whatever the box loss: the complete IoU, from 0 to 1. It is 0 for a box with NaN.
DEVICE float overlap_of(const Box& bounds, const Box& truth) {
  return fmaxf(1.0f - Pair(truth, bounds).ciou().value, 0.0f);
}
