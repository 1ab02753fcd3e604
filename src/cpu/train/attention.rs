//! Attention among pixels and its gradient, a few queries at a time. The gradient works their softmax out again.

use super::op::{Image, Op, Setup, clear, put};
use crate::autodiff::step::{Attention, Target};
use crate::cpu::gemm::{self, Finish, ROW_STEP, Start, spans};
use crate::cpu::raw::{Matrix, MatrixMut};
use crate::cpu::simd::*;
use crate::cpu::storage::{LINE, carve};
use crate::graph::Heads;
use crate::plan::View;

const QUERIES: usize = 4 * ROW_STEP;

pub struct Attending {
    isa: Isa,
    step: Attention,
    /// For the backward pass: the output's gradient, and where the input's goes.
    gradients: Option<(View, Target)>,
}

/// A matrix on its side, with its rows padded to whole vectors.
fn turned<'a>(matrix: Matrix, scratch: &mut &'a mut [f32]) -> Matrix<'a> {
    let mut turned = carve(scratch, matrix.columns(), matrix.rows().next_multiple_of(LINE));
    (0..turned.rows()).for_each(|row| turned.row(row)[matrix.rows()..].fill(0.0));
    gemm::transpose(matrix, &mut turned);
    turned.freeze()
}

impl Attending {
    pub fn new(setup: &mut Setup, step: Attention, gradients: Option<(View, Target)>) -> Self {
        let padded = setup.program.shape(step.input).pixels().next_multiple_of(LINE);
        setup.need_scratch(padded * (2 * step.heads.span() + 4 * QUERIES));
        Self { isa: setup.isa, step, gradients }
    }

    fn multiply(&self, left: Matrix, right: Matrix, output: MatrixMut, start: Start) {
        gemm::multiply(self.isa, left.with_columns(0..right.rows()), right, output, start, Finish::default());
    }

    fn scale(&self) -> f32 {
        (self.step.heads.key_channels as f32).sqrt().recip()
    }

    /// The columns of a head's queries, keys and values, counted from its first.
    fn parts(&self) -> [std::ops::Range<usize>; 3] {
        let keys = self.step.heads.key_channels;
        [0..keys, keys..2 * keys, 2 * keys..self.step.heads.span()]
    }

    fn shares<'a>(&self, queries: Matrix, keys: Matrix, pixels: usize, scratch: &mut &'a mut [f32]) -> Matrix<'a> {
        let mut shares = carve(scratch, queries.rows(), keys.columns());
        self.multiply(queries, keys, shares.reborrow(), Start::Zero);
        vectorised!(self.isa, simd => for query in 0..queries.rows() {
            shares.row(query)[pixels..].fill(f32::NEG_INFINITY);
            apply_softmax(simd, shares.row(query), self.scale());
        });
        shares.freeze().with_columns(0..pixels)
    }

    fn forward(&self, head: Matrix, mut output: MatrixMut, mut scratch: &mut [f32]) {
        let [queries, keys, values] = self.parts().map(|part| head.with_columns(part));
        let keys = turned(keys, &mut scratch);
        for rows in spans(head.rows(), QUERIES) {
            let shares = self.shares(queries.with_rows(rows.clone()), keys, head.rows(), &mut &mut *scratch);
            self.multiply(shares, values, output.part(rows, 0..values.columns()), Start::Zero);
        }
    }

    /// Returns the gradient of one head's queries, keys and values.
    fn backward<'a>(&self, head: Matrix, flowing: Matrix, mut scratch: &'a mut [f32]) -> Matrix<'a> {
        let (pixels, parts) = (head.rows(), self.parts());
        let [queries, keys, values] = parts.clone().map(|part| head.with_columns(part));
        let [turned_keys, turned_values] = [keys, values].map(|part| turned(part, &mut scratch));
        let mut gradient = carve(&mut scratch, pixels, head.columns());
        clear(&mut gradient);
        for rows in spans(pixels, QUERIES) {
            let [queries, flowing] = [queries, flowing].map(|map| map.with_rows(rows.clone()));
            let scratch = &mut &mut *scratch;
            let shares = self.shares(queries, turned_keys, pixels, scratch);
            let mut logits = carve(scratch, rows.len(), turned_values.columns());
            self.multiply(flowing, turned_values, logits.reborrow(), Start::Zero);
            for query in 0..rows.len() {
                let (shares, logits) = (shares.row(query), logits.row(query));
                let mean: f32 = shares.iter().zip(&*logits).map(|(share, logit)| share * logit).sum();
                logits
                    .iter_mut()
                    .zip(shares)
                    .for_each(|(logit, share)| *logit = (*logit - mean) * share * self.scale());
            }
            let logits = logits.freeze().with_columns(0..pixels);
            self.multiply(logits, keys, gradient.part(rows, parts[0].clone()), Start::Zero);
            self.multiply(turned(logits, scratch), queries, gradient.part(0..pixels, parts[1].clone()), Start::Output);
            self.multiply(turned(shares, scratch), flowing, gradient.part(0..pixels, parts[2].clone()), Start::Output);
        }
        gradient.freeze()
    }
}

impl Op for Attending {
    fn run(&self, Image { maps, scratch, .. }: Image) {
        let (mut output, inputs) = maps.write(self.gradients.map_or(self.step.output, |(_, target)| target.view));
        let (input, heads @ Heads { count, value_channels, .. }) = (inputs.read(self.step.input), self.step.heads);
        for (own, attended) in
            spans(count * heads.span(), heads.span()).zip(spans(count * value_channels, value_channels))
        {
            let head = input.with_columns(own.clone());
            let Some((flowing, target)) = self.gradients else {
                self.forward(head, output.part(0..head.rows(), attended), scratch);
                continue;
            };
            let gradient = self.backward(head, inputs.read(flowing).with_columns(attended), scratch);
            vectorised!(self.isa.dividing(own.len()), simd => for pixel in 0..head.rows() {
                for channel in (0..own.len()).step_by(lanes_of(simd)) {
                    let value = load(simd, gradient.row(pixel), channel);
                    put(simd, value, output.row(pixel), own.start + channel, target.add);
                }
            });
        }
    }
}
