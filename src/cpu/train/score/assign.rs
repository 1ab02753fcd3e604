//! Task-aligned assignment: which anchors answer for which truth, and the score that each should give.
//!
//! A truth claims the [`Loss::CLAIMS`] anchors inside it that fit best. Of equal fits the earlier anchor wins, and a
//! fit of 0 is never claimed. An anchor with several claims goes to the truth that it overlaps most, the first of
//! equals, whether or not that one claimed it.

use std::ops::Range;

use super::{Logits, boxes};
use crate::autodiff::{Loss, Truth};

/// An anchor's place: its level, and its pixel there.
pub type Place = (usize, usize);

#[derive(Clone, Copy, Default)]
pub struct Candidate {
    pub truth: usize,
    overlap: f32,
    fit: f32,
}

#[derive(Clone, Default)]
pub struct Anchor {
    /// In cells of its level.
    pub bounds: [f32; 4],
    claims: u32,
    claimant: Candidate,
    closest: Candidate,
}

impl Anchor {
    pub fn answers_for(&self) -> Option<Candidate> {
        (self.claims > 0).then_some(if self.claims > 1 { self.closest } else { self.claimant })
    }
}

/// The highest overlap and fit among the anchors that answer for a truth.
#[derive(Clone, Default)]
pub struct Peak {
    overlap: f32,
    fit: f32,
}

impl Peak {
    pub fn wanted_score(&self, candidate: Candidate) -> f32 {
        candidate.fit * self.overlap / (self.fit + 1e-9)
    }
}

/// The cells along an axis whose centres lie inside a truth.
fn inside(truth: &Truth, axis: usize, cells: usize, stride: f32) -> Range<usize> {
    let (low, high) = (truth.bounds[axis], truth.bounds[axis + 2]);
    let (centre, reach) = ((high + low) / 2.0, (high - low).max(Loss::SMALLEST_SIDE) / 2.0);
    let holds = |cell: &usize| ((*cell as f32 + 0.5) * stride - centre).abs() < reach;
    let near =
        ((centre - reach) / stride) as usize..cells.min((((centre + reach) / stride) as usize).saturating_add(1));
    near.clone().find(holds).zip(near.rev().find(holds)).map_or(0..0, |(first, last)| first..last + 1)
}

/// `anchors` are `[level][pixel]`, and start with nothing but their bounds.
pub fn assign(levels: &[Logits], truths: &[Truth], anchors: &mut [Vec<Anchor>], peaks: &mut Vec<Peak>) {
    for (index, truth) in truths.iter().enumerate() {
        // Best first.
        let mut best = [(Place::default(), Candidate::default()); Loss::CLAIMS];
        for (level, (logits, anchors)) in levels.iter().zip(&mut *anchors).enumerate() {
            let stride = logits.stride as f32;
            let columns = inside(truth, 0, logits.width, stride);
            for row in inside(truth, 1, anchors.len() / logits.width, stride) {
                for pixel in columns.clone().map(|column| row * logits.width + column) {
                    let anchor = &mut anchors[pixel];
                    let overlap = boxes::overlap(anchor.bounds.map(|side| side * stride), truth.bounds);
                    let score = 1.0 / (1.0 + (-logits.classes.row(pixel)[truth.class]).exp());
                    let cube = overlap * overlap * overlap;
                    let candidate = Candidate { truth: index, overlap, fit: score.sqrt() * (cube * cube) };
                    if overlap > anchor.closest.overlap {
                        anchor.closest = candidate;
                    }
                    if candidate.fit > best[Loss::CLAIMS - 1].1.fit {
                        let rank = best.partition_point(|(_, better)| better.fit >= candidate.fit);
                        best[rank..].rotate_right(1);
                        best[rank] = ((level, pixel), candidate);
                    }
                }
            }
        }
        for ((level, pixel), candidate) in best.into_iter().filter(|(_, candidate)| candidate.fit > 0.0) {
            anchors[level][pixel].claims += 1;
            anchors[level][pixel].claimant = candidate;
        }
    }

    peaks.clear();
    peaks.resize(truths.len(), Peak::default());
    for candidate in anchors.iter().flatten().filter_map(Anchor::answers_for) {
        let peak = &mut peaks[candidate.truth];
        *peak = Peak { overlap: peak.overlap.max(candidate.overlap), fit: peak.fit.max(candidate.fit) };
    }
}
