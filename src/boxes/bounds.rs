//! The arithmetic of boxes.

/// Left, top, right and bottom.
pub type Bounds = [f32; 4];

pub fn intersection(a: Bounds, b: Bounds) -> Bounds {
    [a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]
}

pub fn area([left, top, right, bottom]: Bounds) -> f32 {
    (right - left).max(0.0) * (bottom - top).max(0.0)
}

/// NaN for two empty boxes, which exceeds no threshold.
pub fn iou(a: Bounds, b: Bounds) -> f32 {
    let shared = area(intersection(a, b));
    shared / (area(a) + area(b) - shared)
}
