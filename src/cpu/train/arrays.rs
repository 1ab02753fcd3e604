//! The memory behind a program's arrays: all spaces, one after another.

use super::op::Setup;
use crate::Result;
use crate::autodiff::step::{Array, Space};
use crate::cpu::storage::Floats;

/// How many spaces are laid out as the parameters are.
const LEARNED: usize = 5;

pub struct Arrays {
    values: Floats,
    lengths: Lengths,
}

#[derive(Clone, Copy)]
struct Lengths {
    parameters: usize,
    work_gradients: usize,
}

impl Lengths {
    fn of(setup: &Setup) -> Self {
        let [parameters, work_gradients] =
            [Space::Parameters, Space::WorkGradients].map(|space| setup.program.whole(space).length);
        Self { parameters, work_gradients }
    }

    /// The work comes last, as ops add arrays of their own to it.
    fn start(self, array: Array) -> usize {
        let before = match array.space {
            Space::Parameters => 0,
            Space::Gradients => self.parameters,
            Space::FirstMoments => 2 * self.parameters,
            Space::SecondMoments => 3 * self.parameters,
            Space::Average => 4 * self.parameters,
            Space::WorkGradients => LEARNED * self.parameters,
            Space::Work => LEARNED * self.parameters + self.work_gradients,
        };
        before + array.offset
    }
}

impl Arrays {
    pub fn floats(setup: &Setup) -> usize {
        Lengths::of(setup).start(Array { space: Space::Work, offset: setup.work_length, length: 0 })
    }

    pub fn new(setup: &Setup) -> Result<Self> {
        Ok(Self { values: Floats::zeroed(Self::floats(setup))?, lengths: Lengths::of(setup) })
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { before: &self.values, after: &[], resumes: self.values.len(), lengths: self.lengths }
    }

    /// Lends one array for writing, and all others for reading.
    pub fn split(&mut self, array: Array) -> (&mut [f32], Reader<'_>) {
        let (before, rest) = self.values.split_at_mut(self.lengths.start(array));
        let (own, after) = rest.split_at_mut(array.length);
        (own, Reader { resumes: before.len() + array.length, before, after, lengths: self.lengths })
    }

    /// The parameters, their gradients, the two moments and the average.
    pub fn learned(&mut self) -> [&mut [f32]; LEARNED] {
        let length = self.lengths.parameters;
        let ranges = std::array::from_fn(|space| space * length..(space + 1) * length);
        self.values.get_disjoint_mut(ranges).expect("the spaces follow one another")
    }
}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    before: &'a [f32],
    after: &'a [f32],
    /// Where `after` starts.
    resumes: usize,
    lengths: Lengths,
}

impl<'a> Reader<'a> {
    pub fn get(self, array: Array) -> &'a [f32] {
        let start = self.lengths.start(array);
        let rest = if start < self.resumes { &self.before[start..] } else { &self.after[start - self.resumes..] };
        &rest[..array.length]
    }
}
