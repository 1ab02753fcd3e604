//! DySample's bilinear sampling, and its gradients by the input and the offsets.

use super::op::{Image, Op, Setup, clear, put};
use crate::autodiff::step::{Sample, SampleGradient};
use crate::cpu::dysample::{blend, neighbours};
use crate::cpu::raw::{Matrix, MatrixMut};
use crate::cpu::simd::*;
use crate::cpu::storage::Inputs;
use crate::graph::{SAMPLE_GROUPS, Shape};

/// Offsets of one direction.
const ALONG: usize = 4 * SAMPLE_GROUPS;

pub struct Sampling {
    isa: Isa,
    step: Sample,
    shape: Shape,
}

/// Where one group of one output pixel is sampled.
struct Point {
    /// The input pixel that it comes from, and its place among that one's offsets of a direction.
    source: [usize; 2],
    output: usize,
    channels: std::ops::Range<usize>,
    /// Top left, top right, bottom left and bottom right.
    corners: [usize; 4],
    /// Across and down: the share of the second neighbour, and whether the position is free of the border.
    shares: [f32; 2],
    free: [bool; 2],
}

/// What an offset is multiplied by.
#[inline(always)]
fn range(scope: Option<Matrix>, pixel: usize, index: usize) -> f32 {
    scope.map_or(0.25, |scope| 0.5 / (1.0 + (-scope.row(pixel)[index]).exp()))
}

impl Sampling {
    pub fn new(setup: &Setup, step: Sample) -> Self {
        let shape = setup.program.shape(step.input);
        Self { isa: setup.isa.dividing(shape.channels / SAMPLE_GROUPS), step, shape }
    }

    #[inline(always)]
    fn for_each_point(&self, inputs: &Inputs, mut visit: impl FnMut(Point)) {
        let (Shape { height, width, channels }, offsets) = (self.shape, inputs.read(self.step.offsets));
        let (scope, span) = (self.step.scope.map(|view| inputs.read(view)), channels / SAMPLE_GROUPS);
        for pixel in 0..height * width {
            for index in 0..ALONG {
                let (y, x) = (2 * (pixel / width) + index / 2 % 2, 2 * (pixel % width) + index % 2);
                let shift = |index: usize| offsets.row(pixel)[index] * range(scope, pixel, index);
                let ([left, right], across) = neighbours(x, shift(index), width);
                let ([top, bottom], down) = neighbours(y, shift(ALONG + index), height);
                visit(Point {
                    source: [pixel, index],
                    output: 2 * y * width + x,
                    channels: index / 4 * span..(index / 4 + 1) * span,
                    corners: [top * width + left, top * width + right, bottom * width + left, bottom * width + right],
                    shares: [across, down],
                    // At the far border both neighbours are one pixel, which gives no slope by itself.
                    free: [left > 0 || across > 0.0, top > 0 || down > 0.0],
                });
            }
        }
    }
}

#[inline(always)]
fn corners<S: Simd>(simd: S, input: Matrix, [a, b, c, d]: [usize; 4], channel: usize) -> [Vector<S>; 4] {
    let (upper, lower) = ([input.row(a), input.row(b)], [input.row(c), input.row(d)]);
    [
        load(simd, upper[0], channel),
        load(simd, upper[1], channel),
        load(simd, lower[0], channel),
        load(simd, lower[1], channel),
    ]
}

#[inline(always)]
fn interpolate<S: Simd>(_: S, [a, b, c, d]: [Vector<S>; 4], [across, down]: [f32; 2]) -> Vector<S> {
    blend::<S>(blend::<S>(a, b, across), blend::<S>(c, d, across), down)
}

/// Across and down.
#[inline(always)]
fn slopes<S: Simd>(_: S, [a, b, c, d]: [Vector<S>; 4], [across, down]: [f32; 2]) -> [Vector<S>; 2] {
    [blend::<S>(b - a, d - c, down), blend::<S>(c - a, d - b, across)]
}

impl Op for Sampling {
    fn run(&self, Image { maps, .. }: Image) {
        let (mut output, inputs) = maps.write(self.step.output);
        let input = inputs.read(self.step.input);
        vectorised!(self.isa, simd => self.for_each_point(&inputs, #[inline(always)] |point| {
            for channel in point.channels.step_by(lanes_of(simd)) {
                let value = interpolate(simd, corners(simd, input, point.corners, channel), point.shares);
                store(value, output.row(point.output), channel);
            }
        }));
    }
}

pub struct Gradient(Sampling, SampleGradient);

impl Gradient {
    pub fn new(setup: &mut Setup, step: SampleGradient) -> Self {
        setup.need_scratch(setup.program.shape(step.offsets_gradient).elements());
        Self(Sampling::new(setup, step.forward), step)
    }
}

impl Op for Gradient {
    fn run(&self, Image { maps, scratch, .. }: Image) {
        let Self(sampling, SampleGradient { forward, output_gradient, target, offsets_gradient, scope_gradient }) =
            self;
        if let Some(target) = target {
            let (mut output, inputs) = maps.write(target.view);
            let flowing = inputs.read(*output_gradient);
            if !target.add {
                clear(&mut output);
            }
            vectorised!(sampling.isa, simd => sampling.for_each_point(&inputs, #[inline(always)] |point| {
                let [across, down] = point.shares;
                let shares = [(1.0 - across) * (1.0 - down), across * (1.0 - down), (1.0 - across) * down, across * down];
                for channel in point.channels.step_by(lanes_of(simd)) {
                    let gradient = load(simd, flowing.row(point.output), channel);
                    for corner in 0..4 {
                        put(simd, gradient * shares[corner], output.row(point.corners[corner]), channel, true);
                    }
                }
            }));
        }

        let (mut output, inputs) = maps.write(*offsets_gradient);
        let (input, flowing) = (inputs.read(forward.input), inputs.read(*output_gradient));
        let (scope, mut by_shift) =
            (forward.scope.map(|view| inputs.read(view)), MatrixMut::new(scratch, input.rows(), 2 * ALONG));
        vectorised!(sampling.isa, simd => sampling.for_each_point(&inputs, #[inline(always)] |point| {
            let ([pixel, index], mut sums) = (point.source, [splat(simd, 0.0); 2]);
            for channel in point.channels.step_by(lanes_of(simd)) {
                let slopes = slopes(simd, corners(simd, input, point.corners, channel), point.shares);
                let gradient = load(simd, flowing.row(point.output), channel);
                sums = [slopes[0].mul_add(gradient, sums[0]), slopes[1].mul_add(gradient, sums[1])];
            }
            for direction in 0..2 {
                let (index, sum) = (direction * ALONG + index, sums[direction].reduce_sum());
                by_shift.row(pixel)[index] = if point.free[direction] { sum } else { 0.0 };
                output.row(pixel)[index] = by_shift.row(pixel)[index] * range(scope, pixel, index);
            }
        }));

        let Some(view) = *scope_gradient else { return };
        let (mut output, inputs) = maps.write(view);
        let (offsets, scope) = (inputs.read(forward.offsets), forward.scope.map(|view| inputs.read(view)));
        for pixel in 0..output.rows() {
            for (index, to) in output.row(pixel).iter_mut().enumerate() {
                let range = range(scope, pixel, index);
                *to = by_shift.row(pixel)[index] * offsets.row(pixel)[index] * range * (1.0 - 2.0 * range);
            }
        }
    }
}
