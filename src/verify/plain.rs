//! The two ends of detection written the obvious way, as a reference for both back ends.

use crate::detect::letterbox::{Letterbox, PADDING, blend_rows};
use crate::{Detection, Detections, Frame, ImageSize, Predictions, Thresholds};

fn fitted(frame: Frame, size: ImageSize) -> Letterbox {
    let mut letterbox = Letterbox::default();
    letterbox.fit(frame.width(), frame.height(), size);
    letterbox
}

/// The frame letterboxed, as [`Runner::set_input`](crate::Runner::set_input) takes it.
pub fn network_input(frame: Frame, size: ImageSize) -> Vec<f32> {
    let Letterbox { rows, columns } = fitted(frame, size);
    let byte = |pixel: usize, colour: usize| {
        let down = rows.taps.get((pixel / size.width()).checked_sub(rows.margin)?)?;
        let across = columns.taps.get((pixel % size.width()).checked_sub(columns.margin)?)?;
        let term = |y, side: usize| frame.colours(across.sources[side], y)[colour] * across.weights[side];
        Some(blend_rows(down.sources.map(|y| term(y, 0) + term(y, 1)), down.weights))
    };
    let bytes = (0..size.height() * size.width()).flat_map(|pixel| [0, 1, 2].map(|colour| byte(pixel, colour)));
    bytes.map(|byte| byte.unwrap_or(PADDING.into()) as f32 / 255.0).collect()
}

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
