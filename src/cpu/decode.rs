//! The head's last convolutions, decoded a few anchors at a time so that no logit is stored.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fearless_simd::f32x16;

use super::conv::Conv;
use super::gemm::{Finish, ROW_STEP, Start};
use super::op::{Context, Op, Setup};
use super::packed::Packed;
use super::raw::{Matrix, MatrixMut, Team};
use super::simd::*;
use super::storage::zeroed;
use crate::Result;
use crate::graph::{BOX_BINS, Shape};
use crate::plan::step::{self, Filter};
use crate::plan::{Head, Step, View, Work};

const TASK_ANCHORS: usize = 4 * ROW_STEP;

/// An anchor's highest score, and the lowest class that has it.
#[derive(Clone, Copy, Debug, bytemuck::Zeroable)]
pub struct Best {
    pub score: f32,
    pub class: u32,
}

/// What the head decoded for one image.
pub struct Anchors {
    pub classes: usize,
    pub boxes: Box<[[f32; 4]]>,
    /// `[anchor][class]`.
    pub scores: Box<[f32]>,
    pub best: Box<[Best]>,
    /// Cleared by a logit that is not finite.
    pub finite: AtomicBool,
}

impl Anchors {
    pub fn new(Head { anchors, classes }: Head) -> Result<Self> {
        let (boxes, scores, best) = (zeroed(anchors)?, zeroed(anchors * classes)?, zeroed(anchors)?);
        Ok(Self { classes, boxes, scores, best, finite: AtomicBool::new(true) })
    }
}

/// One of a level's two 1x1 convolutions.
struct Logits {
    isa: Isa,
    input: View,
    weights: Packed,
    bias: Vec<f32>,
}

impl Logits {
    fn new(setup: &mut Setup, input: View, filter: Filter) -> Result<Self> {
        setup.need_scratch(TASK_ANCHORS * filter.outputs());
        let (isa, weights) = (setup.isa.dividing(filter.outputs()), Packed::new(setup.isa, &filter)?);
        Ok(Self { isa, input, weights, bias: filter.bias })
    }

    fn compute<'a>(&self, input: Matrix, scratch: &'a mut [f32], finite: &AtomicBool) -> &'a mut [f32] {
        let logits = &mut scratch[..input.rows() * self.bias.len()];
        let output = MatrixMut::new(logits, input.rows(), self.bias.len());
        self.weights.multiply(input, 0, output, Start::Bias(&self.bias), Finish::default());
        if !vectorised!(self.isa, _simd => all_finite(logits)) {
            finite.store(false, Relaxed);
        }
        logits
    }
}

/// Takes out of `earlier` the convolutions, in order, that serve only to make `level`'s box logits.
/// `readers` lists what every step of the plan reads.
pub fn take_box_branch(earlier: &mut Vec<Step>, level: &step::Decode, readers: &[View]) -> Vec<Step> {
    let (mut branch, mut view) = (Vec::new(), level.box_input);
    while readers.iter().filter(|read| read.overlaps(view)).count() == 1 {
        let makes_it = |step: &mut Step| {
            matches!(&step.work, Work::Conv(conv @ step::Conv { coarse: None, stride: 1, .. })
                if conv.outputs == [view] && conv.epilogue.residual.is_none())
        };
        let Some(step) = earlier.extract_if(.., makes_it).next() else { break };
        view = step.work.access().reads[0];
        branch.insert(0, step);
    }
    branch
}

/// One level of the head. Scores come first, so that the box branch can run only around the anchors that passed.
pub struct Decode {
    class_logits: Logits,
    box_logits: Logits,
    branch: Vec<Conv>,
    /// The pixels wanted of the input of each of `branch`, and last of `box_logits`.
    wanted: Vec<Box<[bool]>>,
    /// False if a weight of the box branch is not finite, which must show even in a frame with nothing to find.
    may_skip: bool,
    shape: Shape,
    stride: f32,
    anchors: Range<usize>,
}

impl Decode {
    pub fn new(setup: &mut Setup, step: step::Decode, branch: &[step::Conv]) -> Result<Self> {
        let shape = setup.shape(step.box_input);
        let filters = branch.iter().map(|conv| &conv.filter).chain([&step.box_filter]);
        let may_skip = filters.flat_map(|filter| [&filter.weights, &filter.bias]).all(|values| all_finite(values));
        let branch = branch.iter().map(|conv| Conv::new(setup, conv, 0..conv.filter.outputs(), conv.outputs[0]));
        let branch: Vec<_> = branch.collect::<Result<_>>()?;
        Ok(Self {
            class_logits: Logits::new(setup, step.class_input, step.class_filter)?,
            box_logits: Logits::new(setup, step.box_input, step.box_filter)?,
            wanted: (0..=branch.len()).map(|_| zeroed(shape.pixels())).collect::<Result<_>>()?,
            branch,
            may_skip,
            shape,
            stride: step.stride as f32,
            anchors: step.first_anchor..step.first_anchor + shape.pixels(),
        })
    }

    fn score(&self, team: &mut Team, input: Matrix, anchors: &mut Anchors) {
        let (logits, classes) = (&self.class_logits, anchors.classes);
        let scores = MatrixMut::new(&mut anchors.scores[self.anchors.start * classes..], input.rows(), classes);
        let best = anchors.best[self.anchors.clone()].chunks_mut(TASK_ANCHORS);
        team.for_each(scores.bands(TASK_ANCHORS).zip(best), |(mut tile, best), scratch| {
            let padded = logits.compute(input.with_rows(tile.rows), scratch, &anchors.finite);
            vectorised!(logits.isa, simd => apply_sigmoid(simd, padded));
            for (anchor, (scores, best)) in padded.chunks_exact(logits.bias.len()).zip(best).enumerate() {
                let scores = &scores[..classes];
                tile.values.row(anchor).copy_from_slice(scores);
                // Positive floats order as their bits do, and a maximum of integers vectorises.
                let bits = scores.iter().fold(0, |bits, score| score.to_bits().max(bits));
                let class = scores.iter().position(|score| score.to_bits() == bits).unwrap_or(0);
                *best = Best { score: scores[class], class: class as u32 };
            }
        });
    }

    fn locate(&self, team: &mut Team, input: Matrix, wanted: &[bool], anchors: &mut Anchors) {
        let tasks = anchors.boxes[self.anchors.clone()].chunks_mut(TASK_ANCHORS).zip(wanted.chunks(TASK_ANCHORS));
        team.for_each(tasks.enumerate(), |(task, (boxes, wanted)), scratch| {
            let mut end = 0;
            for run in wanted.chunk_by(bool::eq) {
                end += run.len();
                if run[0] {
                    let pixels = task * TASK_ANCHORS + end - run.len()..task * TASK_ANCHORS + end;
                    let logits = self.box_logits.compute(input.with_rows(pixels.clone()), scratch, &anchors.finite);
                    let boxes = &mut boxes[end - run.len()..end];
                    vectorised!(self.box_logits.isa, simd => self.decode_boxes(simd, logits, pixels.start, boxes));
                }
            }
        });
    }

    #[inline(always)]
    fn decode_boxes<S: Simd>(&self, simd: S, logits: &[f32], first_pixel: usize, boxes: &mut [[f32; 4]]) {
        let bins = f32x16::from_fn(simd, |bin| bin as f32);
        for ((pixel, bounds), logits) in (first_pixel..).zip(boxes).zip(logits.chunks_exact(4 * BOX_BINS)) {
            let centre = [pixel % self.shape.width, pixel / self.shape.width].map(|cell| cell as f32 + 0.5);
            for (side, logits) in logits.chunks_exact(BOX_BINS).enumerate() {
                let logits = f32x16::from_slice(simd, logits);
                let powers = exp(logits - logits.reduce_max());
                let reach = (powers * bins).reduce_sum() / powers.reduce_sum();
                bounds[side] = (centre[side % 2] + if side < 2 { -reach } else { reach }) * self.stride;
            }
        }
    }
}

impl Op for Decode {
    fn run(&mut self, Context { team, storage, anchors, confidence, .. }: Context) {
        self.score(team, storage.read(self.class_logits.input), anchors);

        let (confidence, last) = (confidence.filter(|_| self.may_skip), self.branch.len());
        for (wanted, best) in self.wanted[last].iter_mut().zip(&anchors.best[self.anchors.clone()]) {
            *wanted = confidence.is_none_or(|confidence| best.score > confidence);
        }
        if !self.wanted[last].contains(&true) {
            return;
        }
        for (index, conv) in self.branch.iter().enumerate().rev() {
            let (before, after) = self.wanted.split_at_mut(index + 1);
            conv.method.mark_needed(&after[0], &mut before[index]);
        }
        for (conv, wanted) in self.branch.iter().zip(&self.wanted[1..]) {
            conv.run_where(team, storage, Some(wanted));
        }
        self.locate(team, storage.read(self.box_logits.input), &self.wanted[last], anchors);
    }
}

#[inline(always)]
fn all_finite(values: &[f32]) -> bool {
    // With no early exit, this vectorises.
    values.iter().fold(true, |all, value| all & value.is_finite())
}
