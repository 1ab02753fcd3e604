//! Products and sums of small arrays, with the best axis innermost.

use super::op::{Op, Setup, Whole, put};
use crate::autodiff::step::{AXES, Contract, Strided};
use crate::cpu::simd::*;
use crate::plan::CHANNEL_ALIGNMENT;

const INNER: usize = AXES - 1;

/// `output (+)= scale * left * right` at every index. The operands are in that order.
struct Pass {
    sides: [usize; AXES],
    operands: [Option<Strided>; 3],
    scale: f32,
    add: bool,
    /// Present if the inner axis is whole vectors, which each operand has side by side or not at all.
    isa: Option<Isa>,
}

impl Pass {
    fn new(isa: Isa, mut sides: [usize; AXES], mut operands: [Option<Strided>; 3], scale: f32, add: bool) -> Self {
        let is_vector = |axis: usize| {
            let is_dense = |operand: &Strided| (0..=1).contains(&operand.strides[axis]);
            sides[axis].is_multiple_of(CHANNEL_ALIGNMENT) && operands.iter().flatten().all(is_dense)
        };
        let inner = (0..AXES).max_by_key(|&axis| (is_vector(axis), sides[axis])).expect("there are axes");
        let isa = is_vector(inner).then(|| isa.dividing(sides[inner]));
        sides[inner..].rotate_left(1);
        operands.iter_mut().flatten().for_each(|operand| operand.strides[inner..].rotate_left(1));
        Self { sides, operands, scale, add, isa }
    }

    fn strides(&self, axis: usize) -> [isize; 3] {
        self.operands.map(|operand| operand.map_or(0, |operand| operand.strides[axis]))
    }

    /// Visits the start of each run along the inner axis.
    #[inline(always)]
    fn for_each_run(&self, mut visit: impl FnMut([usize; 3])) {
        let strides: [_; INNER] = std::array::from_fn(|axis| self.strides(axis));
        let along = |axis: usize, from: [usize; 3]| {
            let steps = strides[axis];
            (0..self.sides[axis] as isize)
                .map(move |index| [0, 1, 2].map(|i| from[i].wrapping_add_signed(index * steps[i])))
        };
        for first in along(0, self.operands.map(|operand| operand.map_or(0, |operand| operand.first))) {
            for second in along(1, first) {
                for third in along(2, second) {
                    for fourth in along(3, third) {
                        visit(fourth);
                    }
                }
            }
        }
    }

    fn run(&self, output: &mut [f32], left: &[f32], right: &[f32]) {
        let (length, steps) = (self.sides[INNER], self.strides(INNER));
        let Some(isa) = self.isa else {
            return self.for_each_run(|starts| {
                let at =
                    |operand: usize, index: usize| starts[operand].wrapping_add_signed(index as isize * steps[operand]);
                let term = |index| self.scale * left[at(1, index)] * right[at(2, index)];
                let mut write = |to: usize, value: f32| output[to] = if self.add { output[to] + value } else { value };
                match steps[0] {
                    0 => write(starts[0], (0..length).map(term).sum()),
                    _ => (0..length).for_each(|index| write(at(0, index), term(index))),
                }
            });
        };
        vectorised!(isa, simd => self.for_each_run(#[inline(always)] |[to, first, second]| {
            let mut sum = splat(simd, 0.0);
            for index in (0..length).step_by(lanes_of(simd)) {
                let term = read(simd, left, first, steps[1], index) * read(simd, right, second, steps[2], index);
                if steps[0] == 0 {
                    sum += term;
                } else {
                    put(simd, term * self.scale, output, to + index, self.add);
                }
            }
            if steps[0] == 0 {
                output[to] = self.scale * sum.reduce_sum() + if self.add { output[to] } else { 0.0 };
            }
        }));
    }
}

#[inline(always)]
fn read<S: Simd>(simd: S, values: &[f32], first: usize, step: isize, index: usize) -> Vector<S> {
    if step == 0 { splat(simd, values[first]) } else { load(simd, values, first + index) }
}

pub struct Contracting(Vec<Pass>);

impl Contracting {
    /// A sum or an addend takes a first pass that starts the output.
    pub fn new(setup: &Setup, Contract { sides, left, right, addend, scale, output, add }: Contract) -> Self {
        let own = std::array::from_fn(|axis| if output.strides[axis] == 0 { 1 } else { sides[axis] });
        let start = (addend.is_some() || (own != sides && !add))
            .then(|| Pass::new(setup.isa, own, [Some(output), addend, None], f32::from(addend.is_some()), add));
        let product = Pass::new(setup.isa, sides, [Some(output), Some(left), right], scale, add || start.is_some());
        Self(start.into_iter().chain([product]).collect())
    }
}

impl Op for Contracting {
    fn finish(&self, Whole { arrays, .. }: Whole) {
        for pass in &self.0 {
            let (output, reader) = arrays.split(pass.operands[0].expect("a pass has an output").array);
            let [left, right] =
                [1, 2].map(|index| pass.operands[index].map_or(&[1.0][..], |own| reader.get(own.array)));
            pass.run(output, left, right);
        }
    }
}
