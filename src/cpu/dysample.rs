//! DySample: a 1x1 convolution gives a row's offsets, and each group of channels is sampled bilinearly at its own.

use super::gemm::{Finish, Start};
use super::op::{Context, Op, Setup};
use super::packed::Packed;
use super::raw::{Matrix, MatrixMut};
use super::simd::*;
use crate::Result;
use crate::graph::{SAMPLE_GROUPS, Shape};
use crate::plan::{View, step};

pub struct DySample {
    isa: Isa,
    input: View,
    output: View,
    shape: Shape,
    weights: Packed,
    bias: Vec<f32>,
}

impl DySample {
    pub fn new(
        setup: &mut Setup,
        step::DySample { input, output, mut offsets, scope }: step::DySample,
    ) -> Result<Self> {
        // The scope's outputs follow the offsets', in one product.
        offsets.weights.extend(scope.iter().flat_map(|scope| &scope.weights));
        offsets.bias.extend(scope.iter().flat_map(|scope| &scope.bias));
        let (shape, weights) = (setup.shape(input), Packed::new(setup.isa, &offsets)?);
        setup.need_scratch(shape.width * offsets.outputs());
        let isa = setup.isa.dividing(shape.channels / SAMPLE_GROUPS);
        Ok(Self { isa, input, output, shape, weights, bias: offsets.bias })
    }

    /// Fills the two output rows that come from input row `y`.
    #[inline(always)]
    fn sample<S: Simd>(&self, simd: S, input: Matrix, y: usize, offsets: Matrix, output: &mut MatrixMut) {
        let Shape { height, width, channels } = self.shape;
        let group_channels = channels / SAMPLE_GROUPS;
        for pixel in 0..4 * width {
            let (row, column) = if pixel < 2 * width { (0, pixel) } else { (1, pixel - 2 * width) };
            let (offsets, output) = (&offsets.row(column / 2)[4 * row + 2 * (column % 2)..], output.row(pixel));
            for group in 0..SAMPLE_GROUPS {
                let ([left, right], across) = neighbours(column, offsets[8 * group], width);
                let ([top, bottom], down) = neighbours(2 * y + row, offsets[8 * group + 1], height);
                let upper = [input.row(top * width + left), input.row(top * width + right)];
                let lower = [input.row(bottom * width + left), input.row(bottom * width + right)];
                for vector in 0..group_channels / lanes::<S>() {
                    let channel = group * group_channels + vector * lanes::<S>();
                    let upper = blend::<S>(load(simd, upper[0], channel), load(simd, upper[1], channel), across);
                    let lower = blend::<S>(load(simd, lower[0], channel), load(simd, lower[1], channel), across);
                    store(blend::<S>(upper, lower, down), output, channel);
                }
            }
        }
    }
}

/// The two input pixels around an output pixel's moved centre, held to the border, and the share of the second.
#[inline(always)]
pub fn neighbours(output: usize, offset: f32, length: usize) -> ([usize; 2], f32) {
    // 32-bit integers convert in one instruction, and hold any side.
    let last = length as i32 - 1;
    let position = (0.5 * output as i32 as f32 - 0.25 + offset).clamp(0.0, last as f32);
    let first = (position as i32).min(last);
    ([first as usize, (first + 1).min(last) as usize], position - first as f32)
}

#[inline(always)]
pub fn blend<S: Simd>(first: Vector<S>, second: Vector<S>, share: f32) -> Vector<S> {
    (second - first).mul_add(share, first)
}

impl Op for DySample {
    fn run(&mut self, Context { team, storage, .. }: Context) {
        let (output, inputs) = storage.write(self.output);
        let (input, width) = (inputs.read(self.input), self.shape.width);
        team.for_each(output.bands(4 * width).enumerate(), |(y, mut band), scratch| {
            let mut offsets = MatrixMut::new(scratch, width, self.bias.len());
            let row = input.with_rows(y * width..(y + 1) * width);
            self.weights.multiply(row, 0, offsets.reborrow(), Start::Bias(&self.bias), Finish::default());
            for x in 0..width {
                let (own, scopes) = offsets.row(x).split_at_mut(8 * SAMPLE_GROUPS);
                own.iter_mut().zip(scopes).for_each(|(offset, scope)| *offset *= 2.0 / (1.0 + (-*scope).exp()));
            }
            let offsets = offsets.freeze();
            vectorised!(self.isa, simd => self.sample(simd, input, y, offsets, &mut band.values));
        });
    }
}
