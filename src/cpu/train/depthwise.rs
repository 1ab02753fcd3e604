//! Depthwise convolution and its filter's gradient, on zero-bordered planes of one vector of channels.

use std::ops::Range;

use super::op::{Image, Op, Setup, Whole, add_notes, put};
use crate::autodiff::step::{Depthwise, DepthwiseFilterGradient};
use crate::cpu::gemm::{even_step, load_vectors, spans};
use crate::cpu::raw::{Matrix, MatrixMut};
use crate::cpu::simd::*;
use crate::cpu::storage::{LINE, carve};
use crate::cpu::wavelet::filter;
use crate::graph::Shape;

/// Outputs filtered side by side.
const RUN: usize = 8;
/// Most pixels of a plane, so that it stays in the first-level cache.
const PLANE_PIXELS: usize = 400;

#[derive(Clone, Copy)]
struct Planes {
    isa: Isa,
    shape: Shape,
    size: usize,
    /// Rows of outputs that one plane serves.
    band: usize,
}

impl Planes {
    fn new(setup: &mut Setup, shape: Shape, size: usize) -> Self {
        let band = even_step(shape.height, (PLANE_PIXELS / shape.width).max(2 * size), 1);
        let planes = Self { isa: setup.isa.dividing(shape.channels), shape, size, band };
        setup.need_scratch(((band + size - 1) * planes.width() + size * size) * LINE);
        planes
    }

    fn width(self) -> usize {
        self.shape.width.next_multiple_of(RUN) + self.size - 1
    }

    /// The plane for these rows of outputs. `input` is one vector of channels.
    #[inline(always)]
    fn fill<'a, S: Simd>(self, simd: S, input: Matrix, rows: Range<usize>, scratch: &'a mut [f32]) -> Matrix<'a> {
        let (Shape { height, width, .. }, border) = (self.shape, self.size / 2);
        let mut plane = MatrixMut::new(scratch, rows.len() + 2 * border, self.width() * lanes::<S>());
        for row in 0..plane.rows() {
            let y = (rows.start + row).wrapping_sub(border);
            let line = input.with_rows(if y < height { y * width..(y + 1) * width } else { 0..0 });
            for (column, to) in plane.row(row).chunks_exact_mut(lanes::<S>()).enumerate() {
                let x = column.wrapping_sub(border);
                store(if x < line.rows() { load(simd, line.row(x), 0) } else { splat(simd, 0.0) }, to, 0);
            }
        }
        plane.freeze()
    }
}

pub struct Filtering(Planes, Depthwise);

impl Filtering {
    pub fn new(setup: &mut Setup, step: Depthwise) -> Self {
        Self(Planes::new(setup, setup.program.shape(step.input), step.size), step)
    }
}

impl Op for Filtering {
    fn run(&self, Image { maps, arrays, mut scratch, .. }: Image) {
        let Self(planes @ Planes { shape: Shape { height, width, channels }, size, .. }, step) = *self;
        let (mut output, inputs) = maps.write(step.target.view);
        let (input, all_taps) = (inputs.read(step.input), Matrix::new(arrays.get(step.taps), size * size, channels));
        let (mut taps, bias) = (carve(&mut scratch, size * size, LINE), step.bias.map(|bias| arrays.get(bias)));
        vectorised!(planes.isa, simd => for rows in spans(height, planes.band) {
            for channel in (0..channels).step_by(lanes_of(simd)) {
                for tap in 0..size * size {
                    let source = if step.turned { size * size - 1 - tap } else { tap };
                    store(load(simd, all_taps.row(source), channel), taps.row(tap), 0);
                }
                let (taps, lanes) = (taps.reborrow().freeze(), channel..channel + lanes_of(simd));
                let plane = planes.fill(simd, input.with_columns(lanes.clone()), rows.clone(), scratch);
                let start = [if let Some(bias) = bias { load(simd, bias, channel) } else { splat(simd, 0.0) }; RUN];
                for (row, y) in rows.clone().enumerate() {
                    for xs in spans(width, RUN) {
                        let sums = match size {
                            3 => filter(simd, start, plane, [row, xs.start], taps, 3),
                            5 => filter(simd, start, plane, [row, xs.start], taps, 5),
                            _ => filter(simd, start, plane, [row, xs.start], taps, size),
                        };
                        let mut output = output.part(y * width + xs.start..y * width + xs.end, lanes.clone());
                        for x in 0..RUN {
                            if x < xs.len() {
                                put(simd, sums[x], output.row(x), 0, step.target.add);
                            }
                        }
                    }
                }
            }
        });
    }
}

pub struct FilterGradient(Planes, DepthwiseFilterGradient);

impl FilterGradient {
    pub fn new(setup: &mut Setup, step: DepthwiseFilterGradient) -> Self {
        Self(Planes::new(setup, setup.program.shape(step.input), step.size), step)
    }
}

/// Adds each tap's sum over a band to its row of `totals`.
#[inline(always)]
fn correlate<S: Simd, const SIZE: usize>(simd: S, plane: Matrix, flowing: Matrix, mut totals: MatrixMut) {
    let (rows, mut sums) = (plane.rows() + 1 - SIZE, [[splat(simd, 0.0); SIZE]; SIZE]);
    let width = flowing.rows() / rows;
    for y in 0..rows {
        let flowing = flowing.with_rows(y * width..(y + 1) * width);
        for x in 0..width {
            let gradient = load(simd, flowing.row(x), 0);
            for row in 0..SIZE {
                let values: [_; SIZE] = load_vectors(simd, &plane.row(y + row)[x * lanes::<S>()..]);
                for column in 0..SIZE {
                    sums[row][column] = values[column].mul_add(gradient, sums[row][column]);
                }
            }
        }
    }
    for tap in 0..SIZE * SIZE {
        put(simd, sums[tap / SIZE][tap % SIZE], totals.row(tap), 0, true);
    }
}

impl Op for FilterGradient {
    fn notes(&self) -> usize {
        self.1.taps_gradient.length
    }

    fn run(&self, Image { maps, notes, scratch, .. }: Image) {
        let Self(planes @ Planes { shape: Shape { height, width, channels }, size, .. }, step) = *self;
        let (input, flowing) = (maps.read(step.input), maps.read(step.output_gradient));
        notes.fill(0.0);
        let mut totals = MatrixMut::new(notes, size * size, channels);
        vectorised!(planes.isa, simd => for rows in spans(height, planes.band) {
            for lanes in spans(channels, lanes_of(simd)) {
                let plane = planes.fill(simd, input.with_columns(lanes.clone()), rows.clone(), scratch);
                let flowing = flowing.part(rows.start * width..rows.end * width, lanes.clone());
                let totals = totals.part(0..size * size, lanes);
                match size {
                    1 => correlate::<_, 1>(simd, plane, flowing, totals),
                    3 => correlate::<_, 3>(simd, plane, flowing, totals),
                    _ => correlate::<_, 5>(simd, plane, flowing, totals),
                }
            }
        });
    }

    fn finish(&self, whole: Whole) {
        add_notes(self.0.isa, whole, self.1.taps_gradient);
    }
}
