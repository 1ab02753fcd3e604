//! Sigmoid, softmax, standardising and shares of small arrays, and their gradients.

use super::op::{Op, Whole};
use crate::autodiff::step::{Apply, ApplyGradient, Function};
use crate::cpu::simd::*;
use crate::cpu::storage::LINE;
use crate::plan::step::Gates;

/// The places of one set's values.
#[derive(Clone, Copy)]
struct Set {
    first: usize,
    positions: usize,
    pitch: usize,
    members: usize,
}

impl Set {
    fn all([images, positions, groups, members]: [usize; 4]) -> impl Iterator<Item = Self> {
        let pitch = groups * members;
        let firsts = (0..images)
            .flat_map(move |image| (0..groups).map(move |group| image * positions * pitch + group * members));
        firsts.map(move |first| Self { first, positions, pitch, members })
    }

    fn places(self) -> impl Iterator<Item = usize> {
        (0..self.positions).flat_map(move |position| (self.first + position * self.pitch..).take(self.members))
    }

    fn sum(self, term: impl Fn(usize) -> f32) -> f32 {
        self.places().map(|at| f64::from(term(at))).sum::<f64>() as f32
    }

    fn mean(self, term: impl Fn(usize) -> f32) -> f32 {
        self.sum(term) / (self.positions * self.members) as f32
    }

    /// The mean, and one over the deviation.
    fn moments(self, values: &[f32]) -> [f32; 2] {
        let mean = self.mean(|at| values[at]);
        [mean, (self.mean(|at| (values[at] - mean).powi(2)) + Gates::NORM_EPSILON).sqrt().recip()]
    }

    fn share_total(self, values: &[f32]) -> f32 {
        self.sum(|at| values[at].max(0.0)) + Function::SHARES_EPSILON
    }
}

/// Applies a vector function to any number of values.
fn transform(isa: Isa, values: &mut [f32], sigmoid: bool) {
    let (whole, rest) = values.split_at_mut(values.len() / LINE * LINE);
    let mut padded = [0.0; LINE];
    padded[..rest.len()].copy_from_slice(rest);
    vectorised!(isa, simd => for values in [whole, &mut padded] {
        if sigmoid {
            apply_sigmoid(simd, values);
        } else {
            for values in values.chunks_exact_mut(lanes_of(simd)) {
                store(exp(load(simd, values, 0)), values, 0);
            }
        }
    });
    rest.copy_from_slice(&padded[..rest.len()]);
}

pub struct Applying(pub Isa, pub Apply);

impl Op for Applying {
    fn finish(&self, Whole { arrays, .. }: Whole) {
        let Self(isa, Apply { function, sides, input, output }) = *self;
        let (output, reader) = arrays.split(output);
        let input = reader.get(input);
        match function {
            Function::Sigmoid => {
                output.copy_from_slice(input);
                transform(isa, output, true);
            }
            Function::Softmax => {
                for set in Set::all(sides) {
                    let largest = set.places().fold(f32::MIN, |largest, at| largest.max(input[at]));
                    set.places().for_each(|at| output[at] = input[at] - largest);
                }
                transform(isa, output, false);
                for set in Set::all(sides) {
                    let share = set.sum(|at| output[at]).recip();
                    set.places().for_each(|at| output[at] *= share);
                }
            }
            Function::Standardise => Set::all(sides).for_each(|set| {
                let [mean, scale] = set.moments(input);
                set.places().for_each(|at| output[at] = (input[at] - mean) * scale);
            }),
            Function::Shares => Set::all(sides).for_each(|set| {
                let total = set.share_total(input);
                set.places().for_each(|at| output[at] = input[at].max(0.0) / total);
            }),
        }
    }
}

pub struct Gradient(pub ApplyGradient);

impl Op for Gradient {
    fn finish(&self, Whole { arrays, .. }: Whole) {
        let ApplyGradient { forward, output_gradient, input_gradient } = self.0;
        let (gradient, reader) = arrays.split(input_gradient);
        let [input, output, flowing] = [forward.input, forward.output, output_gradient].map(|array| reader.get(array));
        if forward.function == Function::Sigmoid {
            let terms = gradient.iter_mut().zip(output.iter().zip(flowing));
            return terms.for_each(|(to, (sigmoid, flowing))| *to += flowing * sigmoid * (1.0 - sigmoid));
        }
        for set in Set::all(forward.sides) {
            let along = set.sum(|at| flowing[at] * output[at]);
            match forward.function {
                Function::Standardise => {
                    let ([_, scale], mean) = (set.moments(input), set.mean(|at| flowing[at]));
                    let along = along / (set.positions * set.members) as f32;
                    set.places().for_each(|at| gradient[at] += scale * (flowing[at] - mean - output[at] * along));
                }
                Function::Shares => {
                    let total = set.share_total(input);
                    set.places()
                        .filter(|&at| input[at] > 0.0)
                        .for_each(|at| gradient[at] += (flowing[at] - along) / total);
                }
                _ => set.places().for_each(|at| gradient[at] += output[at] * (flowing[at] - along)),
            }
        }
    }
}
