//! The two ends of detection written the obvious way, as a reference for both back ends.

use crate::frame::plain::fitted;
pub use crate::frame::plain::network_input;
use crate::{Detection, Detections, Frame, ImageSize, Predictions, Thresholds};

/// Greedy NMS within each class on one image's predictions, with the boxes mapped back to its frame.
pub fn detections(all: &Predictions, image: usize, frame: Frame, size: ImageSize, limits: &Thresholds) -> Detections {
    let offered = |anchor: usize| {
        let scores = &all.scores[anchor * all.classes..][..all.classes];
        let best = (0..all.classes).fold(0, |best, class| if scores[class] > scores[best] { class } else { best });
        let classes = if limits.every_class { 0..all.classes } else { best..best + 1 };
        classes.map(move |class| Detection { class, score: scores[class], bounds: all.boxes[anchor] })
    };
    let anchors = image * all.anchors..(image + 1) * all.anchors;
    let mut candidates: Vec<_> = anchors.flat_map(offered).filter(|found| found.score > limits.confidence).collect();
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));

    let mut boxes: Vec<Detection> = Vec::new();
    for found in candidates {
        let beats = |kept: &Detection| kept.class == found.class && iou(kept.bounds, found.bounds) > limits.iou;
        if boxes.len() <= limits.max_detections && !boxes.iter().any(beats) {
            boxes.push(found);
        }
    }
    let (truncated, letterbox) = (boxes.len() > limits.max_detections, fitted(frame, size));
    boxes.truncate(limits.max_detections);
    boxes.iter_mut().for_each(|found| found.bounds = letterbox.to_frame(found.bounds));
    Detections { boxes, truncated }
}

fn iou(a: [f32; 4], b: [f32; 4]) -> f32 {
    let area = |[left, top, right, bottom]: [f32; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(a) + area(b) - shared)
}
