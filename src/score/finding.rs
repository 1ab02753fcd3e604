//! Runs a model over labelled photos, as scoring it needs.

use std::borrow::Borrow;
use std::ops::ControlFlow;

use crate::data::Loaded;
use crate::overlap::{in_batches, overlap};
use crate::{Detections, DetectorOptions, Detectors, Device, Result, Thresholds};

/// Average precision needs even the weakest boxes.
pub const CONFIDENCE: f32 = 0.001;
/// The CPU path runs one photo at a time, so there a batch would only hold memory.
const GPU_BATCH: usize = 16;

/// What `gdfc val` and training score with. The device is not `Auto`.
pub fn default_options(device: Device) -> DetectorOptions {
    DetectorOptions {
        device,
        batch: if device == Device::Cpu { 1 } else { GPU_BATCH },
        thresholds: Thresholds { confidence: CONFIDENCE, every_class: true, ..Thresholds::default() },
        ..DetectorOptions::default()
    }
}

/// Gives `take` each photo with its tag and what was found in it, in order, until it breaks.
pub fn find_all<Tag: Send, Held: Borrow<Loaded> + Send>(
    detectors: &Detectors,
    photos: impl Iterator<Item = (Tag, Held)> + Send,
    mut take: impl FnMut(Tag, Held, Detections) -> ControlFlow<()>,
) -> Result<()> {
    let detect = |batch: Vec<(Tag, Held)>| {
        let found = detectors.detect(&Vec::from_iter(batch.iter().map(|(_, held)| &held.borrow().photo)));
        found.map(|found| found.into_iter().zip(batch))
    };
    std::thread::scope(|scope| {
        for batch in overlap(scope, detectors.lanes, in_batches(photos, detectors.batch), &detect) {
            if batch?.try_for_each(|(found, (tag, held))| take(tag, held, found)).is_break() {
                break;
            }
        }
        Ok(())
    })
}
