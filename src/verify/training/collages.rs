//! Augmented inputs as a GPU draws them, against the CPU path.

use std::sync::Arc;

use serde::Serialize;

use super::StepCase;
use super::record::{self, Tensors};
use crate::gradient::{Collage, Example, Learner, LearnerOptions, Piece, Pixels};
use crate::verify::{Check, Difference};
use crate::{Device, Result};

/// For any one value, of which the largest is 1. It is a quarter of a level, and FP16 rounds by a sixteenth.
const TOLERANCE: f64 = 1e-3;
/// Widths and heights.
const PHOTOS: [[usize; 2]; 6] = [[1, 1], [1, 40], [37, 1], [16, 12], [50, 71], [128, 96]];

/// Seeded pieces of photos of noise, so that any misplaced tap shows: shrunk, enlarged, flipped, past the photo's edge,
/// with gaps between them, and empty.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct CollageCase {
    pub tinted: bool,
}

pub fn cases() -> [(&'static str, CollageCase); 2] {
    [("collage/pieces", CollageCase { tinted: false }), ("collage/colours", CollageCase { tinted: true })]
}

impl CollageCase {
    /// What the collages are drawn for.
    pub fn detector() -> StepCase {
        StepCase { size: [32, 64], batch: 10, frozen: &[""], ..StepCase::new(None) }
    }

    /// One batch, without truths.
    pub fn examples(&self) -> Vec<Example> {
        let (StepCase { size: [height, width], batch, .. }, mut random) =
            (Self::detector(), fastrand::Rng::with_seed(1));
        let photos = PHOTOS.map(|[width, height]| {
            let values = (0..width * height).map(|_| random.u32(..).to_le_bytes()).collect();
            Arc::new(Pixels { key: random.u64(..), width, height, values })
        });
        let example = |image: usize| {
            let (middle, centre) = (random.usize(..=height), random.usize(..=width));
            let piece = |quarter: usize| {
                let (photo, gap) = (photos[(image + quarter) % photos.len()].clone(), random.usize(..3));
                let rows = if quarter < 2 { gap.min(middle)..middle } else { middle..height };
                let columns = if quarter.is_multiple_of(2) { 0..centre.saturating_sub(gap) } else { centre..width };
                let step = [(); 2].map(|()| 4.0 * random.f32() - 2.0);
                let place = |side: usize, first: usize, step: f32, draw: f32| side as f32 * draw - step * first as f32;
                let origin = [
                    place(photo.width, columns.start, step[0], random.f32()),
                    place(photo.height, rows.start, step[1], random.f32()),
                ];
                Piece { photo, columns, rows, origin, step }
            };
            let pieces = (0..image.min(Collage::MAX_PIECES)).map(piece).collect();
            let hsv = [2.0 * random.f32() - 1.0, 2.0 * random.f32(), 2.0 * random.f32()];
            let hsv = if self.tinted { hsv } else { Collage::SAME_COLOURS };
            Example { collage: Collage { pieces, hsv }, truths: Vec::new() }
        };
        (0..batch).map(example).collect()
    }

    pub(super) fn check(&self, device: Device, threads: Option<usize>) -> Result<Check> {
        let (detector, examples) = (Self::detector(), self.examples());
        let graph = detector.graph()?;
        let draw = |device| {
            let options = LearnerOptions { threads, ..detector.options(device) };
            let mut learner = Learner::new(&graph, &detector.weights(&graph), &options)?;
            learner.step(&examples, 1.0).and_then(|_| learner.input())
        };
        let (actual, expected) = (draw(device)?, draw(Device::Cpu)?);
        let length = expected.len() / detector.batch;
        let compare = |(image, (actual, expected)): (usize, (&[f32], &[f32]))| Difference {
            tensor: format!("the worst value of image {image}"),
            against: "the CPU path".into(),
            error: actual
                .iter()
                .zip(expected)
                .map(|(a, e)| (a - e).abs())
                .max_by(f32::total_cmp)
                .unwrap_or(f32::NAN)
                .into(),
            tolerance: TOLERANCE,
        };
        let differences = actual.chunks(length).zip(expected.chunks(length)).enumerate().map(compare).collect();
        let run = |device, values| (device, Tensors::from([("input".into(), values)]));
        Ok(record::check(differences, [run(device, actual), run(Device::Cpu, expected)]))
    }
}
