//! Lays filters out as right operands, all at once before a forward pass.

use super::product::Arithmetic;
use crate::autodiff::step::{Array, Space};
use crate::cpu::gemm::load_vectors;
use crate::cpu::raw::{Matrix, MatrixMut};
use crate::cpu::simd::*;
use crate::cpu::storage::LINE;
use crate::cpu::train::op::{Op, Setup, Whole};

/// How one product reads a filter.
#[derive(Clone)]
pub struct Layout {
    pub arithmetic: Arithmetic,
    pub isa: Isa,
    /// Channels that it reads and writes.
    pub channels: [usize; 2],
    /// It gives the input's gradient, and so reads the filter's outputs.
    pub transposed: bool,
    /// The filter's taps, in the order of the depth.
    pub taps: Vec<usize>,
}

impl Layout {
    pub fn depth(&self) -> usize {
        self.taps.len() * self.channels[0] / self.arithmetic.halves()
    }

    pub fn floats(&self) -> usize {
        (self.depth() * self.channels[1]).next_multiple_of(LINE)
    }

    /// What [`Layout::pack`] needs.
    pub fn scratch(&self) -> usize {
        if self.transposed { self.channels[0] * self.channels[1] } else { 0 }
    }

    /// A cell pairs a channel of the first half with its match in the second.
    pub fn pack(&self, weights: &[f32], packed: &mut [f32], scratch: &mut [f32]) {
        let ([reads, writes], cells) = (self.channels, self.channels[0] / self.arithmetic.halves());
        for (index, tap) in self.taps.iter().enumerate() {
            let mut own = &weights[tap * reads * writes..];
            if self.transposed {
                let (from, to) = (Matrix::new(own, writes, reads), MatrixMut::new(scratch, reads, writes));
                vectorised!(self.isa.dividing(reads | writes), simd => transpose(simd, from, to));
                own = scratch;
            }
            let own = Matrix::new(own, reads, writes);
            let halves = [own.with_rows(0..cells), own.with_rows(reads - cells..reads)].map(Some);
            self.arithmetic.stage_right(halves, index * cells..(index + 1) * cells, self.depth(), packed);
        }
    }
}

/// Both sides are whole vectors. Interleaving a square's two halves once for each doubling of its side turns it over.
#[inline(always)]
fn transpose<S: Simd>(simd: S, from: Matrix, mut to: MatrixMut) {
    let side = lanes::<S>();
    for top in (0..from.rows()).step_by(side) {
        for left in (0..from.columns()).step_by(side) {
            let mut square = [splat(simd, 0.0); LINE];
            for row in 0..side {
                [square[row]] = load_vectors(simd, &from.row(top + row)[left..]);
            }
            for _ in 0..side.ilog2() {
                let before = square;
                for row in 0..side / 2 {
                    (square[2 * row], square[2 * row + 1]) = before[row].interleave(before[row + side / 2]);
                }
            }
            for row in 0..side {
                store(square[row], to.row(left + row), top);
            }
        }
    }
}

/// The filters that are parameters, each with its place.
#[derive(Default)]
pub struct Packing {
    filters: Vec<(Array, Layout, Array)>,
}

impl Packing {
    /// Where the packed filter will be, or `None` if a step computes the weights and each image must pack them.
    pub fn add(&mut self, setup: &mut Setup, weights: Array, layout: &Layout) -> Option<Array> {
        let packed = (weights.space == Space::Parameters).then(|| setup.array(layout.floats()))?;
        setup.need_scratch(layout.scratch());
        self.filters.push((weights, layout.clone(), packed));
        Some(packed)
    }
}

impl Op for Packing {
    fn finish(&self, Whole { team, arrays, .. }: Whole) {
        let (Some((.., first)), Some((.., last))) = (self.filters.first(), self.filters.last()) else { return };
        let (mut rest, reader) = arrays.split(Array { length: last.range().end - first.offset, ..*first });
        let mut done = first.offset;
        let tasks = self.filters.iter().map(|(weights, layout, packed)| {
            let (own, after) = std::mem::take(&mut rest)[packed.offset - done..].split_at_mut(packed.length);
            (rest, done) = (after, packed.range().end);
            (reader.get(*weights), layout, own)
        });
        team.for_each(tasks.collect::<Vec<_>>().into_iter(), |(weights, layout, packed), scratch| {
            layout.pack(weights, packed, scratch);
        });
    }
}
