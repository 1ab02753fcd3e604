//! Draws an augmented input: each piece a strip of columns at a time, so that the strip's taps serve every row.

use std::ops::Range;

use crate::autodiff::{Collage, Piece};
use crate::cpu::raw::prefetch;
use crate::cpu::simd::*;
use crate::frame::letterbox::PADDING;

const STRIP: usize = 32;
const ROWS_AHEAD: usize = 4;

/// Fills `image`, which is `[row][column][4]`, with RGB over 255 and a zero.
pub fn draw(isa: Isa, collage: &Collage, [height, width]: [usize; 2], image: &mut [f32]) {
    let (image, tint) = (&mut image.as_chunks_mut::<4>().0[..height * width], Tint::new(collage.hsv));
    let grey = tint.apply([f32::from(PADDING) / 255.0; 3]);
    for (y, row) in image.chunks_exact_mut(width).enumerate() {
        let covered = collage.pieces.iter().filter(|piece| piece.rows.contains(&y) && !piece.columns.is_empty());
        let mut x = 0;
        while x < width {
            let later = covered.clone().map(|piece| piece.columns.clone()).filter(|columns| columns.start >= x);
            let next = later.min_by_key(|columns| columns.start).unwrap_or(width..width);
            row[x..next.start].fill([grey[0], grey[1], grey[2], 0.0]);
            x = next.end;
        }
    }
    // The trip through hue and saturation rounds, so it is left out where it should change nothing.
    let tint = (collage.hsv != Collage::SAME_COLOURS).then_some(tint);
    for piece in &collage.pieces {
        for first in piece.columns.clone().step_by(STRIP) {
            let columns = first..piece.columns.end.min(first + STRIP);
            vectorised!(isa, _simd => draw_strip(piece, columns, tint, width, image));
        }
    }
}

/// The two photo pixels around input pixel `index` along an axis of this `length`, and the share of the second.
#[inline(always)]
fn tap(piece: &Piece, axis: usize, index: usize, length: usize) -> ([usize; 2], f32) {
    let position = (piece.origin[axis] + piece.step[axis] * index as f32).clamp(0.0, (length - 1) as f32);
    let first = position as usize;
    ([first, (first + 1).min(length - 1)], position - first as f32)
}

#[inline(always)]
fn draw_strip(piece: &Piece, columns: Range<usize>, tint: Option<Tint>, width: usize, image: &mut [[f32; 4]]) {
    let photo = &*piece.photo;
    let taps: [_; STRIP] = std::array::from_fn(|x| tap(piece, 0, columns.start + x, photo.width));
    let across = taps.map(|(_, share)| share);
    // The last two photo rows, resampled across, with their numbers.
    let mut lines = [(usize::MAX, [[0.0f32; STRIP]; 3]); 2];
    for y in piece.rows.clone() {
        // Going down a strip, the processor foresees neither the photo's rows nor the image's.
        for row in tap(piece, 1, y + ROWS_AHEAD, photo.height).0 {
            (0..STRIP).step_by(8).for_each(|x| prefetch(&photo.values, row * photo.width + taps[x].0[0]));
        }
        columns.clone().step_by(4).for_each(|x| prefetch(image, (y + ROWS_AHEAD) * width + x));
        let (sources, down) = tap(piece, 1, y, photo.height);
        if lines[1].0 == sources[0] || lines[0].0 == sources[1] {
            lines.swap(0, 1);
        }
        for ((held, line), source) in lines.iter_mut().zip(sources) {
            if std::mem::replace(held, source) == source {
                continue;
            }
            let row = &photo.values[source * photo.width..][..photo.width];
            let (mut left, mut right) = ([0u32; STRIP], [0u32; STRIP]);
            for (x, ([first, second], _)) in taps.iter().enumerate() {
                [left[x], right[x]] = [u32::from_le_bytes(row[*first]), u32::from_le_bytes(row[*second])];
            }
            for (colour, line) in line.iter_mut().enumerate() {
                let byte = |pixel: u32| ((pixel >> (8 * colour)) & 255) as i32 as f32;
                for x in 0..STRIP {
                    line[x] = blend(byte(left[x]), byte(right[x]), across[x]);
                }
            }
        }

        let mut planes = [[0.0; STRIP]; 3];
        for (plane, (upper, lower)) in planes.iter_mut().zip(lines[0].1.iter().zip(&lines[1].1)) {
            for x in 0..STRIP {
                plane[x] = blend(upper[x], lower[x], down) / 255.0;
            }
        }
        let [red, green, blue] = &mut planes;
        if let Some(tint) = tint {
            for x in 0..STRIP {
                [red[x], green[x], blue[x]] = tint.apply([red[x], green[x], blue[x]]);
            }
        }
        for (x, pixel) in (0..STRIP).zip(&mut image[y * width..][..width][columns.clone()]) {
            *pixel = [red[x], green[x], blue[x], 0.0];
        }
    }
}

#[inline(always)]
fn blend(first: f32, second: f32, share: f32) -> f32 {
    first + (second - first) * share
}

/// [`Collage::hsv`], with the hue's turn as sixths of the circle, from 0 to 6.
#[derive(Clone, Copy)]
struct Tint {
    sixths: f32,
    saturation: f32,
    value: f32,
}

impl Tint {
    fn new([turn, saturation, value]: [f32; 3]) -> Self {
        Self { sixths: 6.0 * turn.rem_euclid(1.0), saturation, value }
    }

    /// Written as selections, which vectorise.
    #[inline(always)]
    fn apply(self, [red, green, blue]: [f32; 3]) -> [f32; 3] {
        const TINY: f32 = 1e-20;
        let (max, min) = (|a: f32, b: f32| if a > b { a } else { b }, |a: f32, b: f32| if a < b { a } else { b });
        let wrap = |sixths: f32| if sixths >= 6.0 { sixths - 6.0 } else { sixths };
        let brightest = max(red, max(green, blue));
        let chroma = brightest - min(red, min(green, blue));
        let (primary, lean) = if brightest == green { (2.0, blue - red) } else { (4.0, red - green) };
        let (primary, lean) = if brightest == red { (6.0, green - blue) } else { (primary, lean) };
        let hue = wrap(wrap(primary + lean / max(chroma, TINY)) + self.sixths);
        let value = min(brightest * self.value, 1.0);
        let chroma = value * min(chroma / max(brightest, TINY) * self.saturation, 1.0);
        let channel = |offset: f32| {
            let place = wrap(hue + offset);
            value - chroma * max(min(min(place, 4.0 - place), 1.0), 0.0)
        };
        [channel(5.0), channel(3.0), channel(1.0)]
    }
}
