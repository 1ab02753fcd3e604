//! 5x5 max pooling: down the columns, then along the row.

use super::op::{Context, Op, Setup};
use super::raw::{Matrix, MatrixMut};
use super::simd::*;
use crate::graph::Shape;
use crate::plan::step;

const REACH: usize = 2;

pub struct MaxPool {
    isa: Isa,
    step: step::MaxPool,
    shape: Shape,
}

impl MaxPool {
    pub fn new(setup: &mut Setup, step: step::MaxPool) -> Self {
        let shape = setup.shape(step.input);
        setup.need_scratch(shape.width * shape.channels);
        Self { isa: setup.isa.dividing(shape.channels), step, shape }
    }
}

impl Op for MaxPool {
    fn run(&mut self, Context { team, storage, .. }: Context) {
        let Shape { height, width, channels } = self.shape;
        let mut source = self.step.input;
        for &view in &self.step.outputs {
            let (output, inputs) = storage.write(view);
            let input = inputs.read(std::mem::replace(&mut source, view));
            team.for_each(output.bands(width).enumerate(), |(y, mut band), scratch| {
                vectorised!(self.isa, simd => {
                    let mut columns = MatrixMut::new(scratch, width, channels);
                    for x in 0..width {
                        largest(simd, input, window(y, height).map(|y| y * width + x), columns.row(x));
                    }
                    let columns = columns.freeze();
                    for x in 0..width {
                        largest(simd, columns, window(x, width), band.values.row(x));
                    }
                });
            });
        }
    }
}

/// The positions around `centre`. Those off the map repeat its edge, which changes no maximum.
#[inline(always)]
pub fn window(centre: usize, length: usize) -> [usize; 2 * REACH + 1] {
    std::array::from_fn(|index| (centre + index).saturating_sub(REACH).min(length - 1))
}

#[inline(always)]
pub fn largest<S: Simd>(simd: S, input: Matrix, rows: [usize; 2 * REACH + 1], output: &mut [f32]) {
    for channel in (0..input.columns()).step_by(lanes::<S>()) {
        let mut largest = load(simd, input.row(rows[0]), channel);
        for &row in &rows[1..] {
            largest = largest.max(load(simd, input.row(row), channel));
        }
        store(largest, output, channel);
    }
}
