//! Detected boxes, and the thresholds that choose them.

pub(crate) mod bounds;
pub(crate) mod selection;

use crate::Result;
use crate::error::require;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    /// An index into [`Model::names`](crate::Model::names).
    pub class: usize,
    pub score: f32,
    /// Left, top, right and bottom, in the frame's pixels.
    pub bounds: [f32; 4],
}

/// What was found in one frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Detections {
    /// Best score first; equal scores in the order of anchors, then classes.
    pub boxes: Vec<Detection>,
    /// More boxes survived NMS than [`Thresholds::max_detections`], and the weakest were left out.
    pub truncated: bool,
}

/// Which boxes to keep. The defaults are Ultralytics'.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    /// An anchor counts, as its best class, when that score exceeds this.
    pub confidence: f32,
    /// A box goes when its IoU with a better kept box of its class exceeds this.
    pub iou: f32,
    pub max_detections: usize,
    /// An anchor counts once for every class whose score passes, as scoring a model needs.
    pub every_class: bool,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { confidence: 0.25, iou: 0.7, max_detections: 300, every_class: false }
    }
}

impl Thresholds {
    pub fn check(&self) -> Result<()> {
        require!((0.0..=1.0).contains(&self.confidence), "the confidence threshold is 0 to 1, not {}", self.confidence);
        require!((0.0..=1.0).contains(&self.iou), "the IoU threshold is 0 to 1, not {}", self.iou);
        require!(self.max_detections > 0, "the cap on detections must be at least 1");
        Ok(())
    }
}
