//! Between a map and one of half its size: repeating, adding, or the Haar transform.

use super::op::{Image, Op, Setup, put};
use crate::autodiff::step::{Blocks, Resize};
use crate::cpu::simd::*;
use crate::cpu::wavelet::haar;
use crate::graph::Shape;

pub struct Resizing {
    isa: Isa,
    step: Resize,
    fine: Shape,
}

impl Resizing {
    pub fn new(setup: &Setup, step: Resize) -> Self {
        let fine = setup.program.shape(if step.grows { step.target.view } else { step.input });
        Self { isa: setup.isa.dividing(fine.channels), step, fine }
    }
}

impl Op for Resizing {
    fn run(&self, Image { maps, .. }: Image) {
        let (Shape { height, width, channels }, Resize { input, blocks, grows, target }) = (self.fine, self.step);
        let (mut output, inputs) = maps.write(target.view);
        let (input, across) = (inputs.read(input), width.div_ceil(2));
        vectorised!(self.isa, simd => for (top, left) in (0..height.div_ceil(2)).flat_map(|y| (0..across).map(move |x| (y, x))) {
            let (coarse, corners) = (top * across + left, [(0, 0), (0, 1), (1, 0), (1, 1)]);
            let fine = corners.map(|(y, x)| (2 * top + y, 2 * left + x));
            let fine = fine.map(|(y, x)| (y < height && x < width).then_some(y * width + x));
            for channel in (0..channels).step_by(lanes_of(simd)) {
                let mut values = [splat(simd, 0.0); 4];
                for index in 0..4 {
                    let band = if blocks == Blocks::Haar { index * channels } else { 0 };
                    match fine[index] {
                        _ if grows => values[index] = load(simd, input.row(coarse), band + channel),
                        Some(pixel) => values[index] = load(simd, input.row(pixel), channel),
                        None => {}
                    }
                }
                if blocks == Blocks::Haar {
                    values = halved_haar(simd, values);
                } else if !grows {
                    let sum = (values[0] + values[1]) + (values[2] + values[3]);
                    put(simd, sum, output.row(coarse), channel, target.add);
                    continue;
                }
                for index in 0..4 {
                    match fine[index] {
                        _ if !grows => put(simd, values[index], output.row(coarse), index * channels + channel, target.add),
                        Some(pixel) => put(simd, values[index], output.row(pixel), channel, target.add),
                        None => {}
                    }
                }
            }
        });
    }
}

#[inline(always)]
fn halved_haar<S: Simd>(_: S, block: [Vector<S>; 4]) -> [Vector<S>; 4] {
    let [a, b, c, d] = haar::<S>(block);
    [a * 0.5, b * 0.5, c * 0.5, d * 0.5]
}
