//! One image's loss and its gradient, as `reference/loss.py` defines them.
//!
//! Memory follows the anchors plus the truths, and time the anchors inside each truth.

mod assign;
mod boxes;
mod classes;
mod dual;

use fearless_simd::f32x16;

use crate::autodiff::{Loss, LossSums, Truth};
use crate::cpu::raw::{Matrix, MatrixMut};
use crate::cpu::simd::*;
use crate::graph::BOX_BINS;
use assign::{Anchor, Peak, Place, assign};

/// One level of the head for one image, a row a pixel.
#[derive(Clone, Copy)]
pub struct Logits<'a> {
    pub boxes: Matrix<'a>,
    /// Padded to a multiple of 8 columns.
    pub classes: Matrix<'a>,
    pub width: usize,
    pub stride: usize,
}

impl Logits<'_> {
    /// In cells.
    fn centre(&self, pixel: usize) -> [f32; 2] {
        [pixel % self.width, pixel / self.width].map(|cell| cell as f32 + 0.5)
    }

    fn bins(&self, pixel: usize) -> &[[f32; BOX_BINS]] {
        &self.boxes.row(pixel).as_chunks().0[..4]
    }
}

/// Which way left, top, right and bottom lie from an anchor.
const OUTWARD: [f32; 4] = [-1.0, -1.0, 1.0, 1.0];

/// An anchor that answers for a truth.
struct Match {
    place: Place,
    class: usize,
    wanted_score: f32,
    /// Of the box and distribution terms, with their gains.
    box_gradient: [[f32; BOX_BINS]; 4],
}

/// What [`Assignment::score`] found for an image. Reusing one saves its allocations.
#[derive(Default)]
pub struct Assignment {
    anchors: Vec<Vec<Anchor>>,
    peaks: Vec<Peak>,
    matches: Vec<Match>,
    classes: usize,
    class_gain: f32,
}

impl Assignment {
    /// Every truth's class must be under `classes`.
    pub fn score(&mut self, isa: Isa, levels: &[Logits], classes: usize, loss: &Loss, truths: &[Truth]) -> LossSums {
        (self.classes, self.class_gain) = (classes, loss.gains[1]);
        let (mut terms, mut weight) = ([0.0f64; 3], 0.0f64);
        self.anchors.resize_with(levels.len(), Vec::new);
        for (level, anchors) in levels.iter().zip(&mut self.anchors) {
            anchors.clear();
            anchors.resize(level.boxes.rows(), Anchor::default());
            vectorised!(isa, simd => decode(simd, level, anchors));
            let isa = isa.dividing(level.classes.columns());
            terms[1] += vectorised!(isa, simd => classes::background_loss(simd, level.classes, classes));
        }
        assign(levels, truths, &mut self.anchors, &mut self.peaks);

        self.matches.clear();
        for (level, (logits, anchors)) in levels.iter().zip(&self.anchors).enumerate() {
            for (pixel, anchor) in anchors.iter().enumerate() {
                let Some(candidate) = anchor.answers_for() else { continue };
                let Truth { class, bounds } = truths[candidate.truth];
                let wanted_score = self.peaks[candidate.truth].wanted_score(candidate);
                let target = bounds.map(|side| side / logits.stride as f32);
                let (box_loss, centre) = (boxes::loss(loss, anchor.bounds, target), logits.centre(pixel));

                let (mut distribution, mut box_gradient) = (0.0, [[0.0; BOX_BINS]; 4]);
                for (side, (bins, gradient)) in logits.bins(pixel).iter().zip(&mut box_gradient).enumerate() {
                    let reach = OUTWARD[side] * (target[side] - centre[side % 2]);
                    let gains = [loss.gains[0] * box_loss.slopes[side] * OUTWARD[side], loss.gains[2] / 4.0];
                    distribution += score_side(bins, reach, gains.map(|gain| gain * wanted_score), gradient) / 4.0;
                }
                let own = [box_loss.value, -logits.classes.row(pixel)[class], distribution];
                terms.iter_mut().zip(own).for_each(|(sum, own)| *sum += f64::from(own * wanted_score));
                weight += f64::from(wanted_score);
                self.matches.push(Match { place: (level, pixel), class, wanted_score, box_gradient });
            }
        }
        LossSums { terms: terms.map(|sum| sum as f32), weight: weight as f32 }
    }

    fn matches_in(&self, level: usize) -> impl Iterator<Item = (usize, &Match)> {
        self.matches.iter().filter(move |found| found.place.0 == level).map(|found| (found.place.1, found))
    }

    /// Overwrites every cell with the gradient of the gains times the sums times `scale`.
    pub fn write_box_gradient(&self, level: usize, scale: f32, mut gradient: MatrixMut) {
        (0..gradient.rows()).for_each(|pixel| gradient.row(pixel).fill(0.0));
        for (pixel, found) in self.matches_in(level) {
            for (cell, slope) in gradient.row(pixel).iter_mut().zip(found.box_gradient.as_flattened()) {
                *cell = slope * scale;
            }
        }
    }

    /// As [`Self::write_box_gradient`], with zeros in the padding. `logits` are those that were scored.
    pub fn write_class_gradient(&self, isa: Isa, level: usize, logits: Matrix, scale: f32, mut gradient: MatrixMut) {
        let (isa, scale) = (isa.dividing(logits.columns()), scale * self.class_gain);
        vectorised!(isa, simd => classes::write_background_gradient(simd, logits, self.classes, scale, &mut gradient));
        for (pixel, found) in self.matches_in(level) {
            gradient.row(pixel)[found.class] -= scale * found.wanted_score;
        }
    }
}

#[inline(always)]
fn decode<S: Simd>(simd: S, level: &Logits, anchors: &mut [Anchor]) {
    let numbers = f32x16::from_fn(simd, |bin| bin as f32);
    for (pixel, anchor) in anchors.iter_mut().enumerate() {
        let centre = level.centre(pixel);
        for (side, bins) in level.bins(pixel).iter().enumerate() {
            let bins = f32x16::from_slice(simd, bins);
            let powers = exp(bins - bins.reduce_max());
            let reach = (powers * numbers).reduce_sum() / powers.reduce_sum();
            anchor.bounds[side] = centre[side % 2] + OUTWARD[side] * reach;
        }
    }
}

/// The cross entropy of one side's bins with the two around `reach`. Writes the gradient of `gains` times the side's
/// own reach and that entropy.
fn score_side(bins: &[f32; BOX_BINS], reach: f32, gains: [f32; 2], gradient: &mut [f32; BOX_BINS]) -> f32 {
    let reach = reach.clamp(0.0, BOX_BINS as f32 - 1.01);
    let largest = bins.iter().copied().fold(f32::MIN, f32::max);
    // The floor keeps denormals, which are slow, out of the backward pass.
    let powers = bins.map(|logit| (logit - largest).clamp(-40.0, 0.0).exp());
    let sum: f32 = powers.iter().sum();
    let own_reach = powers.iter().enumerate().map(|(bin, power)| bin as f32 * power).sum::<f32>() / sum;
    let mut entropy = sum.ln();
    for (bin, slope) in gradient.iter_mut().enumerate() {
        let (share, wanted) = (powers[bin] / sum, (1.0 - (reach - bin as f32).abs()).max(0.0));
        entropy -= wanted * (bins[bin] - largest);
        *slope = gains[0] * share * (bin as f32 - own_reach) + gains[1] * (share - wanted);
    }
    entropy
}
