//! Resamples a frame into the network's input: each source row across, once, and then pairs of those down.

use super::raw::{MatrixMut, Team};
use super::simd::*;
use crate::Frame;
use crate::frame::letterbox::{Letterbox, PADDING, Tap, blend_rows};
use crate::frame::yuv_to_rgb;
use crate::plan::IMAGE_CHANNELS;

const TASK_ROWS: usize = 16;

/// Floats that each thread needs for an input this wide.
pub fn scratch(width: usize) -> usize {
    2 * width * IMAGE_CHANNELS
}

/// `input` has a row for each row of the image.
pub fn fill(isa: Isa, team: &mut Team, frame: &Frame, letterbox: &Letterbox, input: MatrixMut) {
    let Letterbox { rows, columns } = letterbox;
    let grey = f32::from(PADDING) / 255.0;
    let pad = |pixels: &mut [f32]| pixels.as_chunks_mut().0.fill([grey, grey, grey, 0.0]);
    let length = columns.taps.len() * IMAGE_CHANNELS;
    team.for_each(input.bands(TASK_ROWS), |mut band, scratch| {
        let (first, second) = bytemuck::cast_slice_mut::<f32, i32>(&mut scratch[..2 * length]).split_at_mut(length);
        // The last two source rows, resampled across, with their numbers.
        let mut lines = [(usize::MAX, first), (usize::MAX, second)];
        for (row, y) in band.rows.enumerate() {
            let output = band.values.row(row);
            let Some(tap) = rows.taps.get(y.wrapping_sub(rows.margin)) else {
                pad(output);
                continue;
            };
            let (before, output) = output.split_at_mut(columns.margin * IMAGE_CHANNELS);
            let (output, after) = output.split_at_mut(length);
            pad(before);
            pad(after);
            if lines[1].0 == tap.sources[0] {
                lines.swap(0, 1);
            }
            vectorised!(isa, _simd => {
                for ((held, sums), source) in lines.iter_mut().zip(tap.sources) {
                    if std::mem::replace(held, source) != source {
                        resample_across(frame, source, &columns.taps, sums);
                    }
                }
                for ((value, &upper), &lower) in output.iter_mut().zip(&*lines[0].1).zip(&*lines[1].1) {
                    *value = blend_rows([upper, lower], tap.weights) as f32 / 255.0;
                }
            });
        }
    });
}

#[inline(always)]
fn resample_across(frame: &Frame, y: usize, taps: &[Tap], sums: &mut [i32]) {
    if let Some(chroma) = frame.chroma {
        return resample_nv12_across(frame.pixels.row(y), chroma.row(y / 2), taps, sums);
    }
    let (bytes, step, [red, green, blue]) =
        (frame.pixels.row(y), frame.format().bytes_per_pixel(), frame.format().colour_offsets());
    for (sums, tap) in sums.as_chunks_mut().0.iter_mut().zip(taps) {
        let term = |side: usize, colour: usize| i32::from(bytes[tap.sources[side] * step + colour]) * tap.weights[side];
        let sum = |colour: usize| term(0, colour) + term(1, colour);
        *sums = [sum(red), sum(green), sum(blue), 0];
    }
}

/// Gathers a run of source pixels first, so that their conversion vectorises.
#[inline(always)]
fn resample_nv12_across(luma: &[u8], chroma: &[u8], taps: &[Tap], sums: &mut [i32]) {
    const SOURCES: usize = 64;
    let (chroma, mut channels) = (chroma.as_chunks::<2>().0, [[0; SOURCES]; 3]);
    for (sums, taps) in sums.as_chunks_mut().0.chunks_mut(SOURCES / 2).zip(taps.chunks(SOURCES / 2)) {
        let [first, second, third] = &mut channels;
        for (index, tap) in taps.iter().enumerate() {
            for (place, x) in (2 * index..).zip(tap.sources) {
                let [u, v] = chroma[x / 2];
                [first[place], second[place], third[place]] = [luma[x].into(), u.into(), v.into()];
            }
        }
        for place in 0..SOURCES {
            [first[place], second[place], third[place]] = yuv_to_rgb(first[place], second[place], third[place]);
        }
        for (index, (sums, tap)) in sums.iter_mut().zip(taps).enumerate() {
            let sum = |values: &[i32]| values[2 * index] * tap.weights[0] + values[2 * index + 1] * tap.weights[1];
            *sums = [sum(first), sum(second), sum(third), 0];
        }
    }
}
