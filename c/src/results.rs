//! Detections as C reads them.

use std::ptr::null;
use std::time::Instant;

use gdfc::{Detections, Detector, Result};

/// The edges are in the frame's pixels.
#[repr(C)]
pub struct GdfcBox {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
    pub score: f32,
    pub class_index: u32,
}

/// What was found in one frame. The detector owns it, until its next gdfc_detect or gdfc_wait.
#[repr(C)]
pub struct GdfcResult {
    /// Best score first.
    pub boxes: *const GdfcBox,
    pub count: usize,
    /// `[box][class]` after gdfc_keep_class_scores. Null otherwise, and if there are no boxes.
    pub class_scores: *const f32,
    /// How long the engine took in the call that returned this, for all of its frames.
    pub seconds: f64,
    /// More boxes survived than `max_detections`, and the weakest were left out.
    pub truncated: bool,
}

/// Keeps its memory from call to call.
#[derive(Default)]
pub struct Results {
    detections: Vec<Detections>,
    boxes: Vec<GdfcBox>,
    frames: Vec<GdfcResult>,
}

impl Results {
    pub fn fill(
        &mut self,
        detector: &mut Detector,
        detect: impl FnOnce(&mut Detector, &mut Vec<Detections>) -> Result<()>,
    ) -> Result<&[GdfcResult]> {
        let start = Instant::now();
        detect(detector, &mut self.detections)?;
        let seconds = start.elapsed().as_secs_f64();

        self.boxes.clear();
        self.boxes.extend(self.detections.iter().flat_map(|frame| &frame.boxes).map(|found| {
            let [left, top, right, bottom] = found.bounds;
            GdfcBox { left, top, right, bottom, score: found.score, class_index: found.class as u32 }
        }));
        let mut first = 0;
        self.frames.clear();
        for (index, Detections { boxes, truncated }) in self.detections.iter().enumerate() {
            let scores = detector.class_scores(index);
            self.frames.push(GdfcResult {
                boxes: self.boxes[first..].as_ptr(),
                count: boxes.len(),
                class_scores: if scores.is_empty() { null() } else { scores.as_ptr() },
                seconds,
                truncated: *truncated,
            });
            first += boxes.len();
        }
        Ok(&self.frames)
    }
}
