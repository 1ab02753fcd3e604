//! A filter's weights in the order in which the matrix product reads them.

use std::ops::Range;

use super::gemm::{Finish, Start, even_step, multiply, spans, transpose, widest_block};
use super::raw::{Matrix, MatrixMut};
use super::simd::*;
use super::storage::Floats;
use crate::Result;
use crate::plan::step::Filter;

/// Inputs taken at a time, so that their weights stay in the first-level cache from one block of rows to the next.
const DEPTH_STEP: usize = 128;

/// Weights as `[panel][input][output]`, where a panel is as many outputs as the kernel takes at once.
pub struct Packed {
    isa: Isa,
    values: Floats,
    depth: usize,
    outputs: usize,
}

impl Packed {
    pub fn new(isa: Isa, filter: &Filter) -> Result<Self> {
        let (depth, outputs) = (filter.depth(), filter.outputs());
        let mut packed = Self { isa, values: Floats::zeroed(depth * outputs)?, depth, outputs };
        let panel_size = packed.panel_width() * depth;
        for (to, from) in packed.values.chunks_mut(panel_size).zip(filter.weights.chunks(panel_size)) {
            let width = from.len() / depth;
            transpose(Matrix::new(from, width, depth), &mut MatrixMut::new(to, depth, width));
        }
        Ok(packed)
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn panel_width(&self) -> usize {
        vectorised!(self.isa, simd => widest_block(simd))
    }

    /// The rows and outputs of a task, for a product of `rows` rows. Rows go in whole `unit`s, up to about `most`.
    pub fn share_out(&self, threads: usize, rows: usize, unit: usize, most: usize) -> [usize; 2] {
        // What a task spends on fetching weights and inputs, as so many more rows and outputs.
        const FETCHING: [usize; 2] = [8, 12];
        let time = |&[height, width]: &[usize; 2]| {
            let tasks = rows.div_ceil(height) * self.outputs.div_ceil(width);
            // Threads never quite finish together, and the longer the tasks, the longer one waits.
            let quarters = 4 * tasks.div_ceil(threads) + usize::from(threads > 1);
            quarters * (height.min(rows) + FETCHING[0]) * (width.min(self.outputs) + FETCHING[1])
        };
        let widths = (1..=self.outputs.div_ceil(self.panel_width())).map(|panels| panels * self.panel_width());
        let shapes = widths.flat_map(|width| (1..=(most / unit).max(1)).map(move |units| [units * unit, width]));
        shapes.min_by_key(time).expect("a filter has outputs")
    }

    /// A filter with a tap for each of `shares`, which is the sum of our taps, each times its share.
    pub fn combine_taps<const TAPS: usize>(&self, shares: &[[f32; TAPS]]) -> Result<Self> {
        let depth = self.depth / TAPS * shares.len();
        let mut combined = Self { values: Floats::zeroed(depth * self.outputs)?, depth, ..*self };
        let panels = self.values.chunks(self.panel_width() * self.depth);
        for (to, from) in combined.values.chunks_mut(self.panel_width() * depth).zip(panels) {
            for (to, shares) in to.chunks_mut(from.len() / TAPS).zip(shares) {
                self.sum_taps(from, shares, to);
            }
        }
        Ok(combined)
    }

    /// One panel of one tap of [`Packed::combine_taps`]: the weights themselves if it is one of our taps, and
    /// otherwise their sum, made in `scratch`.
    pub fn combined_tap<'a>(&'a self, shares: &[f32], outputs: Range<usize>, scratch: &'a mut [f32]) -> Matrix<'a> {
        let (panel, inputs) = (self.panel(outputs.clone()), self.depth / shares.len());
        if let Some(tap) = lone_tap(shares) {
            return panel.with_rows(tap * inputs..(tap + 1) * inputs);
        }
        let sum = &mut scratch[..inputs * outputs.len()];
        self.sum_taps(&self.values[outputs.start * self.depth..outputs.end * self.depth], shares, sum);
        Matrix::new(sum, inputs, outputs.len())
    }

    fn sum_taps(&self, panel: &[f32], shares: &[f32], sum: &mut [f32]) {
        let mut taps = panel.chunks(sum.len()).zip(shares).filter(|&(_, &share)| share != 0.0);
        let (first, share) = taps.next().expect("some tap has a share");
        vectorised!(self.isa.dividing(self.outputs), simd => {
            sum.iter_mut().zip(first).for_each(|(sum, weight)| *sum = share * weight);
            for (tap, &share) in taps {
                add_scaled(simd, sum, tap, share);
            }
        });
    }

    /// All inputs' weights for these outputs, which are one panel.
    pub fn panel(&self, outputs: Range<usize>) -> Matrix<'_> {
        Matrix::new(&self.values[outputs.start * self.depth..], self.depth, outputs.len())
    }

    /// Becomes the sum of each part times its share, with the weights of input `i` scaled by `gains[i % gains.len()]`.
    pub fn mix(&mut self, parts: &[Packed], shares: &[f32], gains: &[f32]) {
        let panel_size = self.panel_width() * self.depth;
        vectorised!(self.isa.dividing(self.outputs), simd => {
            for (panel, values) in self.values.chunks_mut(panel_size).enumerate() {
                values.fill(0.0);
                let width = values.len() / self.depth;
                for (part, share) in parts.iter().zip(shares) {
                    let part = part.values[panel * panel_size..].chunks_exact(width);
                    let rows = values.chunks_exact_mut(width).zip(part);
                    for ((to, from), gain) in rows.zip(gains.iter().cycle()) {
                        add_scaled(simd, to, from, share * gain);
                    }
                }
            }
        });
    }

    /// Multiplies `input` by the weights from output `first` on, which starts a panel.
    pub fn multiply(&self, input: Matrix, first: usize, mut output: MatrixMut, start: Start, finish: Finish) {
        let rows = 0..input.rows();
        for columns in spans(output.columns(), self.panel_width()) {
            let weights = self.panel(first + columns.start..first + columns.end).with_rows(0..input.columns());
            let output = output.part(rows.clone(), columns.clone());
            let (start, finish) = (start.part(columns.clone()), finish.part(rows.clone(), columns));
            multiply_in_steps(self.isa, input, weights, output, start, finish);
        }
    }
}

/// The tap that has all of `shares`, if one has.
pub fn lone_tap(shares: &[f32]) -> Option<usize> {
    shares.iter().position(|&share| share == 1.0).filter(|_| shares.iter().filter(|&&share| share != 0.0).count() == 1)
}

/// [`multiply`] for one panel of any depth.
pub fn multiply_in_steps(isa: Isa, input: Matrix, panel: Matrix, mut output: MatrixMut, start: Start, finish: Finish) {
    let depth = input.columns();
    for inputs in spans(depth, even_step(depth, DEPTH_STEP, 1)) {
        multiply(
            isa,
            input.with_columns(inputs.clone()),
            panel.with_rows(inputs.clone()),
            output.reborrow(),
            if inputs.start == 0 { start } else { Start::Output },
            if inputs.end == depth { finish } else { Finish::default() },
        );
    }
}
