//! The letterbox written the obvious way: a reference for both back ends, and the input of a heat map.

use super::letterbox::{Letterbox, PADDING, blend_rows};
use super::{Frame, ImageSize};

pub fn fitted(frame: Frame, size: ImageSize) -> Letterbox {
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
