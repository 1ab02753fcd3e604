//! Lays operands out for [`Block`], in FP32 or as pairs of BF16, and cuts a product into such blocks.

use std::ops::Range;

use crate::cpu::gemm::{Start, even_step, spans, widest_block};
use crate::cpu::raw::{Bf16, Block, Matrix, MatrixMut, Offsets};
use crate::cpu::simd::*;
use crate::cpu::storage::LINE;
use crate::cpu::train::op::{Setup, clear};

/// Depth taken at a time, so that a panel stays in the second-level cache.
const DEPTH_STEP: usize = 768;

#[derive(Clone, Copy)]
pub struct Arithmetic {
    isa: Isa,
    pairs: Option<Bf16>,
    /// Columns of the product.
    columns: usize,
}

/// The left operand, and the output row that each of its rows makes.
#[derive(Clone)]
pub struct Left<'a> {
    pub values: &'a [f32],
    pub rows: &'a [u32],
    pub targets: &'a [u32],
    pub depth: (&'a Offsets, Range<usize>),
}

impl Arithmetic {
    /// BF16 needs whole AVX-512 vectors of columns, and a depth that `can_pair`.
    pub fn new(setup: &Setup, columns: usize, can_pair: bool) -> Self {
        let pairs = setup.bf16.filter(|_| can_pair && columns.is_multiple_of(LINE));
        Self { isa: setup.isa.dividing(columns), pairs, columns }
    }

    /// Values in one cell of an operand.
    pub fn halves(self) -> usize {
        1 + usize::from(self.pairs.is_some())
    }

    pub fn name(self) -> String {
        if self.pairs.is_some() { "bf16" } else { "fp32" }.into()
    }

    /// The right operand lies as one `[depth][column]` for each of these ranges of columns.
    pub fn panels(self) -> impl Iterator<Item = Range<usize>> + Clone {
        let (widest, mut first) = (vectorised!(self.isa, simd => widest_block(simd)), 0);
        std::iter::from_fn(move || {
            let width = 1 << (self.columns - first).min(widest).checked_ilog2()?;
            first += width;
            Some(first - width..first)
        })
    }

    /// Fills rows from `first` on of a right operand of `depth` rows.
    pub fn stage_right(self, halves: [Option<Matrix>; 2], rows: Range<usize>, depth: usize, right: &mut [f32]) {
        for panel in self.panels() {
            let to = &mut right[panel.start * depth + rows.start * panel.len()..];
            let halves = halves.map(|half| half.map(|half| half.with_columns(panel.clone())));
            self.stage(halves, MatrixMut::new(to, rows.len(), panel.len()));
        }
    }

    /// Fills cells from two matrices of their shape, or in FP32 from the first alone. A missing one is zeros.
    pub fn stage(self, halves: [Option<Matrix>; 2], mut to: MatrixMut) {
        let (isa, rows, columns) = (self.isa.dividing(to.columns()), to.rows(), to.columns());
        match (halves, self.pairs) {
            ([Some(from), _], None) if columns == crate::plan::IMAGE_CHANNELS => {
                (0..rows).for_each(|row| to.row(row)[..4].copy_from_slice(&from.row(row)[..4]));
            }
            ([Some(from), _], None) => vectorised!(isa, simd => for row in 0..rows {
                let (from, to) = (from.row(row).chunks_exact(lanes_of(simd)), to.row(row));
                for (to, from) in to.chunks_exact_mut(lanes_of(simd)).zip(from) {
                    store(load(simd, from, 0), to, 0);
                }
            }),
            ([low, high], Some(_)) if low.or(high).is_some() => {
                let masks = [low, high].map(|half| if half.is_some() { 0xffff_0000 } else { 0 });
                let [low, high] = [low.or(high), high.or(low)].map(|half| half.expect("one of them is there"));
                vectorised!(isa, simd => for row in 0..rows {
                    let [low, high] = [low, high].map(|half| half.row(row).chunks_exact(lanes_of(simd)));
                    for (to, (low, high)) in to.row(row).chunks_exact_mut(lanes_of(simd)).zip(low.zip(high)) {
                        store(pair(simd, [low, high], masks), to, 0);
                    }
                });
            }
            _ => clear(&mut to),
        }
    }

    /// `output = start + left * right` for one panel, whose rows `right` has from the depth's first on.
    pub fn multiply(self, left: Left, right: &[f32], mut output: MatrixMut, start: Start) {
        let (span, width) = (left.depth.1.clone(), output.columns());
        for part in spans(span.len(), even_step(span.len(), DEPTH_STEP, 1)) {
            let depth = (left.depth.0, span.start + part.start..span.start + part.end);
            let start = if part.start == 0 { start } else { Start::Output };
            let Left { values, rows, targets, .. } = left;
            let right = &right[part.start * width..];
            let block = Block { left: values, rows, depth, right, output: output.reborrow(), targets, start };
            vectorised!(self.isa, simd => self.choose_blocks(simd, block));
        }
    }

    #[inline(always)]
    fn choose_blocks<S: Simd>(self, simd: S, all: Block) {
        let wide = widest_block(simd) == 4 * lanes::<S>();
        let fives = all.rows.len().next_multiple_of(5) + 1 < all.rows.len().next_multiple_of(6);
        match all.output.columns() / lanes::<S>() {
            4 if wide && fives => self.run_blocks::<S, 5, 4>(simd, all),
            4 if wide => self.run_blocks::<S, 6, 4>(simd, all),
            2 if wide => self.run_blocks::<S, 9, 2>(simd, all),
            2 => self.run_blocks::<S, 6, 2>(simd, all),
            _ => self.run_blocks::<S, 9, 1>(simd, all),
        }
    }

    #[inline(always)]
    fn run_blocks<S: Simd, const ROWS: usize, const VECTORS: usize>(self, simd: S, mut block: Block) {
        for (rows, targets) in block.rows.chunks(ROWS).zip(block.targets.chunks(ROWS)) {
            (block.rows, block.targets) = (rows, targets);
            block.run::<S, ROWS, VECTORS>(simd, self.pairs);
        }
    }
}

/// Rounds two vectors to BF16, and joins those that their masks keep.
#[inline(always)]
fn pair<S: Simd>(simd: S, halves: [&[f32]; 2], masks: [u32; 2]) -> Vector<S> {
    let low = (load(simd, halves[0], 0).to_bits() + 0x8000) & masks[0];
    let high = (load(simd, halves[1], 0).to_bits() + 0x8000) & masks[1];
    Vector::<S>::from_bits((low >> 16) | high)
}
