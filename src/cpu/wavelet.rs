//! Wavelet convolution. A task copies a strip of one vector of channels into a zero-bordered plane, takes its Haar
//! bands, and then filters, inverts and adds a few blocks at a time in registers.

use super::gemm::{even_step, load_vectors};
use super::op::{Context, Op, Setup};
use super::raw::{Matrix, Tile};
use super::simd::*;
use super::storage::{LINE, carve};
use crate::graph::Shape;
use crate::plan::step;

/// 2x2 blocks filtered side by side.
const BLOCKS: usize = 4;
/// Most rows of a strip.
const STRIP_ROWS: usize = 20;

pub struct Wavelet {
    isa: Isa,
    step: step::Wavelet,
    shape: Shape,
    strip_rows: usize,
}

impl Wavelet {
    pub fn new(setup: &mut Setup, mut step: step::Wavelet) -> Self {
        // Each of the two transforms halves its sums.
        step.bands.iter_mut().for_each(|weight| *weight *= 0.25);
        let shape = setup.shape(step.input);
        let strip_rows = even_step(shape.height, STRIP_ROWS, 2);
        let wavelet = Self { isa: setup.isa.dividing(shape.channels), step, shape, strip_rows };
        let [down, across] = wavelet.padded_blocks(strip_rows);
        setup.need_scratch(8 * down * across * LINE);
        wavelet
    }

    /// Blocks down and across a strip with its border, which is the filters' reach in blocks.
    fn padded_blocks(&self, rows: usize) -> [usize; 2] {
        let border = self.step.base.size / 2;
        [rows.div_ceil(2), self.shape.width.div_ceil(2).next_multiple_of(BLOCKS)].map(|blocks| blocks + 2 * border)
    }

    #[inline(always)]
    fn run_strip<S: Simd>(&self, simd: S, input: Matrix, tile: &mut Tile, mut scratch: &mut [f32]) {
        let (Shape { height, width, channels }, lanes) = (self.shape, lanes::<S>());
        let (size, channel) = (self.step.base.size, tile.columns.start);
        let (top, rows, border) = (tile.rows.start / width, tile.rows.len() / width, size / 2);
        let [down, across] = self.padded_blocks(rows);
        let input = input.with_columns(channel..channel + lanes);

        let mut plane = carve(&mut scratch, 2 * down, 2 * across * lanes);
        let mut bands = carve(&mut scratch, 4 * down, across * lanes);
        for block_y in 0..down {
            for block_x in 0..across {
                let mut block = [splat(simd, 0.0); 4];
                for (corner, value) in block.iter_mut().enumerate() {
                    let (row, column) = (2 * block_y + corner / 2, 2 * block_x + corner % 2);
                    let (y, x) = ((top + row).wrapping_sub(2 * border), column.wrapping_sub(2 * border));
                    if y < height && x < width {
                        *value = load(simd, input.row(y * width + x), 0);
                    }
                    store(*value, plane.row(row), column * lanes);
                }
                for (band, value) in haar::<S>(block).into_iter().enumerate() {
                    store(value, bands.row(band * down + block_y), block_x * lanes);
                }
            }
        }

        let (plane, bands) = (plane.freeze(), bands.freeze());
        let taps =
            |weights, count| Matrix::new(weights, count * size * size, channels).with_columns(channel..channel + lanes);
        let (base_taps, band_taps) = (taps(&self.step.base.weights, 1), taps(&self.step.bands, 4));
        for block_y in 0..rows.div_ceil(2) {
            for block_x in (0..width.div_ceil(2)).step_by(BLOCKS) {
                let mut filtered = [[splat(simd, 0.0); BLOCKS]; 4];
                for (band, sums) in filtered.iter_mut().enumerate() {
                    let taps = band_taps.with_rows(band * size * size..(band + 1) * size * size);
                    *sums = filter(simd, *sums, bands, [band * down + block_y, block_x], taps, size);
                }
                let mut details = [[load(simd, &self.step.base.bias, channel); 2 * BLOCKS]; 2];
                for block in 0..BLOCKS {
                    let bands = [filtered[0][block], filtered[1][block], filtered[2][block], filtered[3][block]];
                    for (corner, value) in haar::<S>(bands).into_iter().enumerate() {
                        details[corner / 2][2 * block + corner % 2] += value;
                    }
                }
                for (y, details) in (2 * block_y..rows).zip(details) {
                    let sums = filter(simd, details, plane, [y + border, 2 * block_x + border], base_taps, size);
                    for (x, &sum) in (2 * block_x..width).zip(&sums) {
                        store(sum, tile.values.row(y * width + x), 0);
                    }
                }
            }
        }
    }
}

/// Twice the Haar transform of a block read row by row. The transform is its own inverse.
#[inline(always)]
pub fn haar<S: Simd>([a, b, c, d]: [Vector<S>; 4]) -> [Vector<S>; 4] {
    let (upper, lower) = ([a + b, a - b], [c + d, c - d]);
    [upper[0] + lower[0], upper[1] + lower[1], upper[0] - lower[0], upper[1] - lower[1]]
}

/// Adds to `sums` the filter of neighbouring windows of `plane`, the first with its top left at `corner`.
#[inline(always)]
pub fn filter<S: Simd, const COUNT: usize>(
    simd: S,
    mut sums: [Vector<S>; COUNT],
    plane: Matrix,
    corner: [usize; 2],
    taps: Matrix,
    size: usize,
) -> [Vector<S>; COUNT] {
    for row in 0..size {
        let line = &plane.row(corner[0] + row)[corner[1] * lanes::<S>()..];
        for column in 0..size {
            let weight = load(simd, taps.row(row * size + column), 0);
            let values: [_; COUNT] = load_vectors(simd, &line[column * lanes::<S>()..]);
            for index in 0..COUNT {
                sums[index] = values[index].mul_add(weight, sums[index]);
            }
        }
    }
    sums
}

impl Op for Wavelet {
    fn run(&mut self, Context { team, storage, .. }: Context) {
        let (output, inputs) = storage.write(self.step.output);
        let (input, lanes) = (inputs.read(self.step.input), vectorised!(self.isa, simd => lanes_of(simd)));
        team.for_each(output.tiles(self.strip_rows * self.shape.width, lanes), |mut tile, scratch| {
            vectorised!(self.isa, simd => self.run_strip(simd, input, &mut tile, scratch));
        });
    }
}
