//! Max pooling along one direction, and its gradient.

use super::op::{Image, Op, Setup, clear, put};
use crate::autodiff::step::{MaxPool, Target};
use crate::cpu::max_pool::{largest, window};
use crate::cpu::simd::*;
use crate::graph::Shape;
use crate::plan::View;

pub struct Pooling {
    isa: Isa,
    step: MaxPool,
    shape: Shape,
    /// For the backward pass: the output's gradient, and where the input's goes.
    gradients: Option<(View, Target)>,
}

impl Pooling {
    pub fn new(setup: &Setup, step: MaxPool, gradients: Option<(View, Target)>) -> Self {
        let shape = setup.program.shape(step.input);
        Self { isa: setup.isa.dividing(shape.channels), step, shape, gradients }
    }

    #[inline(always)]
    fn window(&self, pixel: usize) -> [usize; 5] {
        let Shape { height, width, .. } = self.shape;
        let (y, x) = (pixel / width, pixel % width);
        if self.step.down { window(y, height).map(|y| y * width + x) } else { window(x, width).map(|x| y * width + x) }
    }
}

impl Op for Pooling {
    fn run(&self, Image { maps, .. }: Image) {
        let (mut output, inputs) = maps.write(self.gradients.map_or(self.step.output, |(_, target)| target.view));
        let input = inputs.read(self.step.input);
        let Some((flowing, target)) = self.gradients else {
            return vectorised!(self.isa, simd => for pixel in 0..input.rows() {
                largest(simd, input, self.window(pixel), output.row(pixel));
            });
        };
        let (flowing, maxima) = (inputs.read(flowing), inputs.read(self.step.output));
        if !target.add {
            clear(&mut output);
        }
        vectorised!(self.isa, simd => for pixel in 0..input.rows() {
            let (sources, zero) = (self.window(pixel), splat(simd, 0.0));
            for channel in (0..input.columns()).step_by(lanes_of(simd)) {
                let (maximum, mut unclaimed) = (load(simd, maxima.row(pixel), channel), load(simd, flowing.row(pixel), channel));
                for source in sources {
                    let won = load(simd, input.row(source), channel).simd_eq(maximum);
                    put(simd, won.select(unclaimed, zero), output.row(source), channel, true);
                    unclaimed = won.select(zero, unclaimed);
                }
            }
        });
    }
}
